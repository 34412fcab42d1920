package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/component-base/logs"
	logsv1 "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/logs/json"
	"k8s.io/klog/v2"
)

// logging is set up by the command and not by package server, because a process has one log.
type logging struct {
	level  uint8
	format string
}

func (l *logging) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("Logging", pflag.ContinueOnError)
	flags.Uint8VarP(&l.level, "v", "v", 0, "`level` of detail in the log; from 3, every request is logged")
	flags.StringVar(&l.format, "logging-format", logsv1.DefaultLogFormat, "`format` of the log: text or json")
	return flags
}

// start returns what writes out the last lines.
func (l *logging) start() (flush func(), err error) {
	if l.format != logsv1.DefaultLogFormat && l.format != logsv1.JSONLogFormat {
		return nil, fmt.Errorf("--logging-format is %q, and must be text or json", l.format)
	}
	if err := logsv1.RegisterLogFormat(logsv1.JSONLogFormat, json.Factory{}, logsv1.LoggingStableOptions); err != nil {
		return nil, err
	}
	logs.InitLogs()
	settings := logsv1.NewLoggingConfiguration()
	settings.Verbosity, settings.Format = logsv1.VerbosityLevel(l.level), l.format
	if err := logsv1.ValidateAndApply(settings, nil); err != nil {
		return nil, err
	}
	// Set in this way, the logger also gets the libraries' formatted lines, and quotes their line breaks.
	logger := klog.Background().WithCallDepth(1)
	klog.SetLoggerWithOptions(logger.WithSink(discreet{logger.GetSink()}), klog.ContextualLogger(true))
	return logs.FlushLogs, nil
}

// discreet keeps queries and objects out of what Kubernetes' libraries log about a request.
type discreet struct{ klog.LogSink }

// quotingLines begin the lines that quote a query or a webhook's refusal. The request log tells of both failures.
var quotingLines = []string{"Error - invalid timeout", "rejected by webhook "}

func quotes(message string) bool {
	return slices.ContainsFunc(quotingLines, func(start string) bool { return strings.HasPrefix(message, start) })
}

func (d discreet) Info(level int, message string, pairs ...any) {
	if !quotes(message) {
		d.LogSink.Info(level, message, withoutQuery(pairs)...)
	}
}

func (d discreet) Error(err error, message string, pairs ...any) {
	if !quotes(message) {
		d.LogSink.Error(err, message, withoutQuery(pairs)...)
	}
}

func withoutQuery(pairs []any) []any {
	for i := 1; i < len(pairs); i += 2 {
		if uri, ok := pairs[i].(string); ok && pairs[i-1] == "URI" {
			pairs = slices.Clone(pairs)
			pairs[i], _, _ = strings.Cut(uri, "?")
		}
	}
	return pairs
}

func (d discreet) WithName(name string) klog.LogSink { return discreet{d.LogSink.WithName(name)} }

func (d discreet) WithValues(pairs ...any) klog.LogSink {
	return discreet{d.LogSink.WithValues(pairs...)}
}

// WithCallDepth lets a line name the code that wrote it.
func (d discreet) WithCallDepth(depth int) klog.LogSink {
	return discreet{klog.Logger{}.WithSink(d.LogSink).WithCallDepth(depth).GetSink()}
}

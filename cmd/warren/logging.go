package main

import (
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/component-base/logs"
	logsv1 "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/logs/json"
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
	return logs.FlushLogs, logsv1.ValidateAndApply(settings, nil)
}

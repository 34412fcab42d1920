package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/server"
)

func newStartCommand() *cobra.Command {
	var options server.Options
	var log logging
	command := &cobra.Command{
		Use:   "start",
		Short: "Run the server until it is interrupted",
		Long: `Run the server until it is interrupted.

No flag is needed. The server keeps its data, its CA and admin.kubeconfig in
the root directory, and prints a kubectl command to try once it is ready.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			flush, err := log.start()
			if err != nil {
				return err
			}
			defer flush()
			return start(command.Context(), options, command.OutOrStdout())
		},
	}
	addFlagsByTopic(command, append(config.FlagSets(&options), log.flags()))
	return command
}

func start(ctx context.Context, options server.Options, out io.Writer) error {
	ctx, restoreSignals := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer restoreSignals()

	var started atomic.Bool
	go paceCollector(ctx, &started)
	running, err := server.Start(ctx, options)
	started.Store(true)
	if err != nil {
		if ctx.Err() != nil {
			return nil // told to stop while starting
		}
		return err
	}
	// A server is of use even if nobody can read its greeting.
	_, _ = fmt.Fprintf(out, "warren is ready at %s. Try:\n\n    kubectl --kubeconfig=%s get workspaces\n\n",
		running.URL(), shellQuote(running.KubeconfigPath()))

	select {
	case <-ctx.Done():
	case <-running.Done():
	}
	if options.ShutdownDelayDuration > 0 {
		restoreSignals() // so that a second one does not wait
	}
	return running.Close()
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

// shellQuote returns text as one word of a POSIX shell.
func shellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Warren is a multi-tenant gateway for Kubernetes-style APIs. This package owns
// its command line; the work is done by package server.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

func main() {
	if err := newRootCommand().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "warren:", strings.Join(strings.FieldsFunc(err.Error(), isLineEnd), " "))
		os.Exit(1)
	}
}

func isLineEnd(r rune) bool { return r == '\n' || r == '\r' }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:                "warren",
		Short:              "A multi-tenant gateway for Kubernetes-style APIs",
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true,
		CompletionOptions:  cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w (see '%s --help')", err, command.CommandPath())
	})
	root.SetOut(os.Stdout)
	root.AddCommand(newStartCommand(), newSnapshotCommand(), newCompactCommand(), newWorkspaceCommand())
	return root
}

// group is a command that only holds others. A word that is none of them is an error.
func group(name, summary string, commands ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{Use: name, Short: summary, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error { return command.Help() }}
	parent.AddCommand(commands...)
	return parent
}

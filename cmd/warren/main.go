// Warren is a multi-tenant gateway for Kubernetes-style APIs. This package owns
// its command line; the work is done by package server.
package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
)

// password finds one in a URL that was given in the wrong place, and is quoted by an error.
var password = regexp.MustCompile(`(password=)[^"]*|(postgres(?:ql)?://[^\s:@]*:)[^"]*(@)`)

func main() {
	if err := newRootCommand().Execute(); err != nil {
		// One line, in which a file or a tenant cannot command the terminal.
		fmt.Fprintln(os.Stderr, "warren:", strings.Join(strings.FieldsFunc(password.ReplaceAllString(err.Error(), "${1}${2}xxxxx${3}"), unicode.IsControl), " "))
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:                "warren",
		Short:              "A multi-tenant gateway for Kubernetes-style APIs",
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true,
		Version:            version(),
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w (see '%s --help')", err, command.CommandPath())
	})
	root.SetOut(os.Stdout)
	root.SetVersionTemplate("{{.Version}}\n")
	addCommandsByTopic(root, "Run a server:", newStartCommand(), newTopCommand(), newSnapshotCommand(), newCompactCommand(), newMigrateCommand(), newAdminCommand())
	addCommandsByTopic(root, "Work with workspaces:", newKubeconfigCommand(), newWorkspaceCommand(), newAPICommand(), newExplainCommand())
	root.AddCommand(newVersionCommand())
	addCompletion(root)
	return root
}

// group is a command that only holds others. A word that is none of them is an error.
func group(name, summary string, commands ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{Use: name, Short: summary, Args: cobra.NoArgs, RunE: showHelp}
	parent.AddCommand(commands...)
	return parent
}

var oneArgument = arguments(1, "one argument")

// arguments refuses any other number with the command's synopsis.
func arguments(count int, inWords string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) != count {
			return fmt.Errorf("this command takes %s, and got %d: write %s", inWords, len(args), command.UseLine())
		}
		return nil
	}
}

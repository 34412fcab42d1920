package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const helpWidth = 120

func showHelp(command *cobra.Command, _ []string) error { return command.Help() }

// addCommandsByTopic adds commands that the help lists under a heading.
func addCommandsByTopic(parent *cobra.Command, heading string, commands ...*cobra.Command) {
	parent.AddGroup(&cobra.Group{ID: heading, Title: heading})
	for _, command := range commands {
		command.GroupID = heading
		parent.AddCommand(command)
	}
}

// addFlagsByTopic adds sets of flags that the help lists under their names.
func addFlagsByTopic(command *cobra.Command, topics []*pflag.FlagSet) {
	for _, topic := range topics {
		command.Flags().AddFlagSet(topic)
	}
	command.SetUsageFunc(func(command *cobra.Command) error {
		var usage strings.Builder
		fmt.Fprintf(&usage, "Usage:\n  %s\n", command.UseLine())
		for _, topic := range topics {
			fmt.Fprintf(&usage, "\n%s flags:\n%s", topic.Name(), topic.FlagUsagesWrapped(helpWidth))
		}
		_, err := fmt.Fprint(command.OutOrStderr(), usage.String())
		return err
	})
}

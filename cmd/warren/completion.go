package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var anyFile = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)

// addCompletion must come after all other commands have been added.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, err := root.Find([]string{"completion"})
	cobra.CheckErr(err)
	completion.RunE = showHelp // or an unknown shell would get the help as its script, and no error
	completePaths(root)
}

// completePaths has the shell offer paths only for the flags whose help calls
// their value a file or a directory, in a command and all below it.
func completePaths(command *cobra.Command) {
	command.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		switch value, _ := pflag.UnquoteUsage(flag); value {
		case "file":
			cobra.CheckErr(command.RegisterFlagCompletionFunc(flag.Name, anyFile))
		case "directory":
			cobra.CheckErr(command.MarkFlagDirname(flag.Name))
		}
	})
	for _, child := range command.Commands() {
		completePaths(child)
	}
}

package main

import (
	"fmt"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warren-gateway/warren/cmd/warren/internal/backup"
	"github.com/warren-gateway/warren/config"
)

func newMigrateCommand() *cobra.Command {
	var from, to backup.Database
	command := &cobra.Command{
		Use:   "migrate",
		Short: "Copy a stopped server's data to another database",
		Long: `Copy a stopped server's data to another database, and check the copy.

Name one source and one target: a root directory with an embedded etcd, an etcd
cluster, or PostgreSQL. The target must be empty, and the source stays as it is.
After an interruption, run the same command again.`,
		Example: "  warren migrate --from-root-directory=.warren --to-postgres-url=postgres://warren@db.example.com/warren",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			for prefix, database := range map[string]backup.Database{"from-": from, "to-": to} {
				if err := config.CheckDatabase(database.Shared, prefix); err != nil {
					return err
				}
				if database.RootDirectory == "" && !config.IsShared(database.Shared) {
					return fmt.Errorf("give one of --%[1]sroot-directory, --%[1]setcd-servers and --%[1]spostgres-url a value", prefix)
				}
			}
			out := command.ErrOrStderr()
			keys, err := backup.Migrate(command.Context(), from, to, func(phase string, keys int) backup.Progress {
				return progressbar.NewOptions(keys, progressbar.OptionSetDescription(phase), progressbar.OptionSetWriter(out), progressbar.OptionShowCount(),
					progressbar.OptionThrottle(200*time.Millisecond), progressbar.OptionOnCompletion(func() { fmt.Fprintln(out) }))
			})
			if err == nil {
				command.Printf("Copied and checked %d keys. Start the server on the target, and no longer on the source.\n", keys)
			}
			return err
		},
	}
	addFlagsByTopic(command, []*pflag.FlagSet{databaseFlags("Source", "from-", &from), databaseFlags("Target", "to-", &to)})
	for _, prefix := range []string{"from-", "to-"} {
		kinds := []string{prefix + "root-directory", prefix + "etcd-servers", prefix + "postgres-url"}
		command.MarkFlagsOneRequired(kinds...)
		command.MarkFlagsMutuallyExclusive(kinds...)
	}
	return command
}

func databaseFlags(heading, prefix string, database *backup.Database) *pflag.FlagSet {
	flags := pflag.NewFlagSet(heading, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringVar(&database.RootDirectory, prefix+"root-directory", "", "root `directory` of a server with an embedded etcd")
	flags.AddFlagSet(config.DatabaseFlags(&database.Shared, prefix))
	return flags
}

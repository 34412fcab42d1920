package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/warren-gateway/warren/cmd/warren/internal/trees"
	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

// completionTime is how long a press of Tab waits for the server.
const completionTime = 3 * time.Second

// treeCommand gives a command a client, -o json, progress, and the completion of its first few arguments as paths.
// do returns what JSON shows, and rows turns that into what people read.
func treeCommand[T any](command *cobra.Command, paths int, do func(context.Context, *trees.Client, []string) (T, error), rows func(T) [][]string) *cobra.Command {
	server, format := addServerFlags(command), addOutputFlag(command)
	connect := func(warnings io.Writer) (*trees.Client, error) {
		config, err := server()
		if err != nil {
			return nil, err
		}
		return trees.NewClient(config, warnings)
	}
	command.ValidArgsFunction = func(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		client, err := connect(io.Discard)
		if err != nil || len(args) >= paths {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(context.Background(), completionTime)
		defer cancel()
		return client.Complete(ctx, typed, command.Name() == "undelete"), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
	command.RunE = func(_ *cobra.Command, args []string) error {
		client, err := connect(command.ErrOrStderr())
		if err != nil {
			return err
		}
		var stop func()
		client.Step, stop = showProgress(command.ErrOrStderr(), "Asking the server")
		result, err := do(command.Context(), client, args)
		if stop(); err != nil {
			return err
		}
		return format.write(command.OutOrStdout(), result, rows(result))
	}
	return command
}

// listed is a list in JSON, which can gain other fields later.
type listed[T any] struct {
	Items []T `json:"items"`
}

func asList[T any](items []T, err error) (listed[T], error) {
	return listed[T]{append([]T{}, items...)}, err
}

func sentence(format string, args ...any) [][]string {
	return [][]string{{fmt.Sprintf(format, args...)}}
}

func newListCommand() *cobra.Command {
	return treeCommand(&cobra.Command{Use: "list", Short: "List the workspaces that you may enter", Args: cobra.NoArgs}, 0,
		func(ctx context.Context, client *trees.Client, _ []string) (listed[treeapi.AccessibleWorkspace], error) {
			return asList(client.Accessible(ctx))
		},
		func(found listed[treeapi.AccessibleWorkspace]) [][]string {
			rows := [][]string{{"PATH", "PHASE", "URL"}}
			for _, workspace := range found.Items {
				rows = append(rows, []string{workspace.Spec.Path, workspace.Spec.Phase, workspace.Spec.URL})
			}
			return rows
		})
}

func newTreeCommand() *cobra.Command {
	return treeCommand(&cobra.Command{Use: "tree [PATH]", Short: "Show a workspace and those below it, with their owners, states and usage", Args: cobra.MaximumNArgs(1)}, 1,
		func(ctx context.Context, client *trees.Client, args []string) (listed[trees.Node], error) {
			return asList(client.Tree(ctx, append(args, tenancy.Root.String())[0]))
		},
		func(found listed[trees.Node]) [][]string {
			rows := [][]string{{"PATH", "OWNER", "WORKSPACES", "OBJECTS", "STORAGE", "STATE"}}
			for _, node := range found.Items {
				row := []string{node.Path, cmp.Or(node.Owner, "-"), "-", "-", "-", node.State}
				for i, name := range treeapi.AmountNames {
					if node.Usage != nil {
						row[2+i] = node.Usage.Describe(name)
					}
				}
				if node.PurgeAt != nil {
					row[5] += ", purged in " + duration.HumanDuration(time.Until(node.PurgeAt.Time))
				} else if node.Reason != "" {
					row[5] += ": " + node.Reason
				}
				rows = append(rows, row)
			}
			return rows
		})
}

func newSuspendCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "suspend PATH", Short: "Close a workspace and those below it to all but server admins", Args: oneArgument,
		Example: `  warren workspace suspend root:sales:web --reason "the team has left"`,
	}
	const byDefault = "no reason was given"
	reason := command.Flags().String("reason", byDefault, "`text` that its users are told")
	return treeCommand(command, 1,
		func(ctx context.Context, client *trees.Client, args []string) (*tenancyv1alpha1.Workspace, error) {
			return client.Suspend(ctx, args[0], cmp.Or(*reason, byDefault))
		},
		func(*tenancyv1alpha1.Workspace) [][]string { return sentence("Suspended %s.", command.Flags().Arg(0)) })
}

func newResumeCommand() *cobra.Command {
	command := &cobra.Command{Use: "resume PATH", Short: "Open a suspended workspace again", Args: oneArgument}
	return treeCommand(command, 1,
		func(ctx context.Context, client *trees.Client, args []string) (*tenancyv1alpha1.Workspace, error) {
			return client.Suspend(ctx, args[0], "")
		},
		func(*tenancyv1alpha1.Workspace) [][]string {
			return sentence("Resumed %s, unless a workspace above it is suspended.", command.Flags().Arg(0))
		})
}

func newUndeleteCommand() *cobra.Command {
	command := &cobra.Command{Use: "undelete PATH", Short: "Bring back a deleted workspace that the server has kept", Args: oneArgument}
	id := command.Flags().String("id", "", "`ID` of the workspace, if several have had the path")
	return treeCommand(command, 1,
		func(ctx context.Context, client *trees.Client, args []string) (treeapi.Placement, error) {
			return client.Undelete(ctx, args[0], *id)
		},
		func(at treeapi.Placement) [][]string { return sentence("Brought back %s.", at.Path) })
}

func newMoveCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "move FROM TO", Short: "Rename a workspace or give it a new parent, with all below it and every ID kept", Args: arguments(2, "two arguments"),
		Example: "  warren workspace move root:sales:web root:marketing:web",
	}
	dryRun := command.Flags().Bool("dry-run", false, "only check that the move would be allowed")
	return treeCommand(command, 2,
		func(ctx context.Context, client *trees.Client, args []string) (treeapi.Placement, error) {
			return client.Move(ctx, args[0], args[1], *dryRun)
		},
		func(at treeapi.Placement) [][]string {
			if *dryRun {
				return sentence("%s can be moved to %s.", command.Flags().Arg(0), at.Path)
			}
			return sentence("Moved %s to %s.", command.Flags().Arg(0), at.Path)
		})
}

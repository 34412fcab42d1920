package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-gateway/warren/cmd/warren/internal/trees"
	"github.com/warren-gateway/warren/cmd/warren/internal/trial"
	"github.com/warren-gateway/warren/tenancy/controlplane/kcpapi"
	"github.com/warren-gateway/warren/tenancy/controlplane/treeapi"
)

func newAPICommand() *cobra.Command {
	return group("api", "Find the APIs that providers export, and try a change to one", newAPIListCommand(), newCheckCommand())
}

func newAPIListCommand() *cobra.Command {
	return treeCommand(&cobra.Command{Use: "list", Short: "List the exports that you may bind", Args: cobra.NoArgs}, 0,
		func(ctx context.Context, client *trees.Client, _ []string) (listed[treeapi.AvailableExport], error) {
			return asList(client.Available(ctx))
		},
		func(found listed[treeapi.AvailableExport]) [][]string {
			rows := [][]string{{"PATH", "EXPORT", "KINDS", "CLAIMS"}}
			for _, export := range found.Items {
				spec := export.Spec
				rows = append(rows, []string{spec.Path, spec.Name, cmp.Or(strings.Join(spec.Kinds, ","), "-"), cmp.Or(strings.Join(spec.Claimed(), ","), "-")})
			}
			return rows
		})
}

func newCheckCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "check -f FILE", Short: "List consumers' objects that would be invalid or lose data under a new APIResourceSchema", Args: cobra.NoArgs,
		Example: "  warren api check --workspace root:dbaas -f rev2.yaml",
	}
	connect, format := addWorkspaceFlags(command), addOutputFlag(command)
	files := command.Flags().StringArrayP("filename", "f", nil, "`file` with the APIResourceSchema, or - for standard input; repeat it for more")
	export := command.Flags().String("export", "", "`name` of the APIExport (default: each that has the schema's resource)")
	cobra.CheckErr(command.MarkFlagRequired("filename"))
	command.RunE = func(*cobra.Command, []string) error {
		var schemas []*kcpapi.APIResourceSchema
		for _, file := range *files {
			if file == "-" {
				file = os.Stdin.Name()
			}
			more, err := trial.ReadSchemas(file)
			if err != nil {
				return err
			}
			schemas = append(schemas, more...)
		}
		server, provider, err := connect()
		if err != nil {
			return err
		}
		step, stop := showProgress(command.ErrOrStderr(), "Checking objects")
		report, err := trial.Trial{Server: server, Provider: provider, Export: *export, Step: step}.Run(command.Context(), schemas)
		if stop(); err != nil {
			return err
		}
		for _, name := range report.Skipped {
			command.PrintErrf("Skipped: %s, as the export has no such resource that consumers store.\n", name)
		}
		for _, version := range report.Untried {
			command.PrintErrf("Not tried: %s, which needs the new conversion webhook. Serve it beside the storage version, and check again.\n", version)
		}
		if err := format.write(command.OutOrStdout(), report, findingRows(report)); err != nil || len(report.Items) == 0 {
			return err
		}
		return fmt.Errorf("the schema does not fit what is stored: problems found: %d", len(report.Items))
	}
	return command
}

func findingRows(report trial.Report) [][]string {
	if len(report.Items) == 0 {
		return sentence("No object would be invalid or lose data. Objects checked: %d.", report.Checked)
	}
	rows := [][]string{{"WORKSPACE", "RESOURCE", "OBJECT", "VERSION", "PROBLEM"}}
	for _, found := range report.Items {
		rows = append(rows, []string{found.Workspace, found.Resource, cmp.Or(found.Object, "-"), found.Version, found.Problem})
	}
	return rows
}

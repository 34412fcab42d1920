package main

import (
	"encoding/json"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// top is the answer at /debug/top.
type top struct {
	Seconds                       int
	Requests, Rejections, Watches []count
}

type count struct {
	Workspace string
	Count     int64
}

func newTopCommand() *cobra.Command {
	command := &cobra.Command{Use: "top", Short: "Show the workspaces with the most requests, rejections and watches", Args: cobra.NoArgs}
	return withServer(command, func(server *rest.Config, _ []string) error {
		client, err := discovery.NewDiscoveryClientForConfig(server)
		if err != nil {
			return err
		}
		result := client.RESTClient().Get().AbsPath("/debug/top").Do(command.Context())
		if err := result.Error(); err != nil {
			return err
		}
		body, _ := result.Raw() // its error is the one above
		var answer top
		if err := json.Unmarshal(body, &answer); err != nil {
			return fmt.Errorf("the server's answer is not a list of workspaces: %w", err)
		}
		table := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 3, ' ', 0)
		section := func(heading string, rows []count) {
			fmt.Fprintf(table, "%s\tWORKSPACE\n", heading)
			for _, row := range rows {
				fmt.Fprintf(table, "%d\t%s\n", row.Count, row.Workspace)
			}
		}
		section(fmt.Sprintf("REQUESTS IN %ds", answer.Seconds), answer.Requests)
		section(fmt.Sprintf("\t\nREJECTIONS IN %ds", answer.Seconds), answer.Rejections)
		section("\t\nOPEN WATCHES", answer.Watches)
		return table.Flush()
	})
}

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
)

// outputFormat is the value of -o.
type outputFormat string

const asJSON outputFormat = "json"

func (f *outputFormat) String() string { return string(*f) }

func (*outputFormat) Type() string { return "format" }

func (f *outputFormat) Set(text string) error {
	if *f = outputFormat(text); *f != asJSON {
		return errors.New("the only format is json")
	}
	return nil
}

func addOutputFlag(command *cobra.Command) *outputFormat {
	format := new(outputFormat)
	command.Flags().VarP(format, "output", "o", "`format` for programs to read: json")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{string(asJSON)}, cobra.ShellCompDirectiveNoFileComp)))
	return format
}

// write prints a result as JSON, or else the rows that people read.
func (f *outputFormat) write(out io.Writer, result any, rows [][]string) error {
	if *f != asJSON {
		return writeTable(out, rows)
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}

// writeTable quotes a cell that could command the terminal or break the columns, as tenants write some of them.
func writeTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if strings.ContainsFunc(cell, func(c rune) bool { return !unicode.IsPrint(c) }) {
				row[i] = strconv.Quote(cell)
			}
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// showProgress counts steps on a spinner once the work has taken a second. Call stop before writing anything else.
func showProgress(out io.Writer, work string) (step, stop func()) {
	var steps atomic.Int64
	ctx, cancel := context.WithCancel(context.Background())
	var spinner sync.WaitGroup
	spinner.Go(func() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		bar := progressbar.NewOptions(-1, progressbar.OptionSetDescription(work), progressbar.OptionSetWriter(out), progressbar.OptionShowCount(),
			progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
		wait.UntilWithContext(ctx, func(context.Context) { _ = bar.Set64(steps.Load()) }, 200*time.Millisecond) // the work goes on without a spinner
		_ = bar.Finish()
	})
	return func() { steps.Add(1) }, func() { cancel(); spinner.Wait() }
}

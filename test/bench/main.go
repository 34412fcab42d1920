// Bench measures warren beside kube-apiserver and its etcd, and prints the
// tables of docs/reference/performance.md. It starts every server itself, on
// loopback, and reads their CPU time and memory from /proc, so it needs Linux.
//
// A slow result is reported, never an error. A wrong answer is one.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// bench is one run's settings and results.
type bench struct {
	warren, apiserver, etcd string // the programs
	postgres                string // the directory of PostgreSQL's
	baseline                string // another warren, or empty
	dir                     string // holds every server's data
	chartFile, profileDir   string
	rounds, requestRounds   int
	window                  time.Duration
	// divisor makes every population that much smaller, for a trial.
	divisor int
	// match chooses among the requests of the parts "requests", "clients" and "baseline".
	match regexp.Regexp
	report
}

// A part starts the servers that it needs, which stop when its ctx ends.
type part struct {
	name string
	run  func(*bench, context.Context) error
}

var parts = []part{
	{"empty", (*bench).empty},
	{"requests", (*bench).requests},
	{"clients", (*bench).realClients},
	{"baseline", (*bench).againstBaseline},
	{"paging", (*bench).paging},
	{"misses", (*bench).misses},
	{"long-lists", (*bench).longLists},
	{"schemas", (*bench).manySchemas},
	{"outgrow", (*bench).outgrow},
	{"databases", (*bench).databases},
	{"beyond-etcd", (*bench).beyondEtcd},
	{"fairness", (*bench).fairness},
	{"watches", (*bench).watches},
	{"workspaces", (*bench).workspaces},
	{"trees", (*bench).governed},
	{"consumers", (*bench).consumers},
	{"crds", (*bench).crds},
	{"openapi", (*bench).openAPI},
	{"scale", (*bench).scale},
	{"furnished", (*bench).furnished},
	{"idle", (*bench).idle},
	{"million", (*bench).million}, // last, as it runs only if it is named
}

func main() {
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	var b bench
	flag.StringVar(&b.warren, "warren", "bin/warren", "the warren `program`")
	flag.StringVar(&b.baseline, "baseline", "", "another warren `program`, with which the part \"baseline\" compares")
	flag.StringVar(&b.apiserver, "kube-apiserver", "kube-apiserver", "the peer's `program`")
	flag.StringVar(&b.etcd, "etcd", "bin/etcd", "the `program` of the peer's etcd")
	flag.StringVar(&b.postgres, "postgres", "", "the `directory` of PostgreSQL's programs")
	flag.StringVar(&b.chartFile, "chart", "", "an SVG `file` for the chart of the part \"scale\"")
	flag.StringVar(&b.profileDir, "profiles", "", "an existing `directory` for a CPU profile of warren under each request, which slows it a little")
	flag.IntVar(&b.rounds, "rounds", 3, "how often each figure is measured")
	flag.IntVar(&b.requestRounds, "request-rounds", 5, "the same for what a request costs, which varies most")
	flag.DurationVar(&b.window, "window", 3*time.Second, "how long one round of one request lasts")
	flag.IntVar(&b.divisor, "divisor", 1, "divide the numbers of workspaces, watches, CRDs and objects by this, up to 100")
	flag.TextVar(&b.match, "match", regexp.MustCompile(""), "a `pattern` for the names of the requests that the parts requests, clients and baseline measure")
	only := flag.String("only", strings.Join(names[:len(names)-1], ","), "the `parts` to run; there is also million")
	limit := flag.Duration("timeout", 4*time.Hour, "when to give up")
	flag.Parse()

	wanted := strings.Split(*only, ",")
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			log.Fatalf("-only: there is no part %q; the parts are %s", name, strings.Join(names, ", "))
		}
	}
	if min(b.rounds, b.requestRounds) < 1 || b.divisor < 1 || b.divisor > 100 {
		log.Fatal("rounds must be positive, and -divisor from 1 to 100")
	}
	err := b.run(wanted, *limit)
	fmt.Print(b.markdown())
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run(wanted []string, limit time.Duration) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, p := range parts {
		if !slices.Contains(wanted, p.name) {
			continue
		}
		log.Println("measuring:", p.name)
		if b.dir, err = os.MkdirTemp("", "warren-bench-"); err != nil {
			return err
		}
		life, end := context.WithCancel(ctx)
		err = p.run(b, life)
		end()
		running.Wait()
		if err = errors.Join(err, os.RemoveAll(b.dir)); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}

// scaled is a population's size in this run.
func (b *bench) scaled(n int) int { return max(n/b.divisor, 1) }

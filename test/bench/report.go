package main

import (
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// report collects Markdown tables. The first one holds each figure against its goal.
type report struct {
	goals  *table
	tables []*table
}

type table struct{ lines []string }

func newTable(columns ...string) *table {
	t := &table{}
	t.add(columns...)
	t.lines = append(t.lines, strings.Repeat("| --- ", len(columns))+"|")
	return t
}

func (t *table) add(cells ...string) {
	line := "| " + strings.Join(cells, " | ") + " |"
	log.Println(line)
	t.lines = append(t.lines, line)
}

func (r *report) table(columns ...string) *table {
	t := newTable(columns...)
	r.tables = append(r.tables, t)
	return t
}

func (r *report) goal(measure, result, goal string, met bool) {
	if r.goals == nil {
		r.goals = newTable("measure", "result", "goal")
		r.tables = append([]*table{r.goals}, r.tables...)
	}
	if !met {
		goal += ": **missed**"
	}
	r.goals.add(measure, result, goal)
}

// timesLess reports a cost that should be some times below another.
func timesLess[T figure](r *report, measure string, cost, base T, show func(T) string, goal float64) {
	ratio := float64(base) / float64(cost)
	r.goal(measure, fmt.Sprintf("%.1f× less: %s against %s", ratio, show(cost), show(base)), fmt.Sprintf("%v× less", goal), ratio >= goal)
}

// within reports a cost that should stay within some times another.
func within(r *report, measure string, cost, base time.Duration, goal float64) {
	ratio := float64(cost) / float64(base)
	r.goal(measure, fmt.Sprintf("%.2f×: %s against %s", ratio, short(cost), short(base)), fmt.Sprintf("within %v×", goal), ratio <= goal)
}

func (r *report) markdown() string {
	var text strings.Builder
	for _, t := range r.tables {
		text.WriteString(strings.Join(t.lines, "\n") + "\n\n")
	}
	return text.String()
}

// short shows a duration with two or three digits.
func short(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%d µs", d.Microseconds())
	case d < time.Second:
		return fmt.Sprintf("%.3g ms", d.Seconds()*1e3)
	}
	return fmt.Sprintf("%.3g s", d.Seconds())
}

func size(bytes float64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

func count[T int | float64](n T) string { return humanize.Comma(int64(n)) }

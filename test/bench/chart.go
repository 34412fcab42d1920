package main

import (
	"bytes"
	"fmt"
	"math"
	"time"
)

// Each of the chart's two panels has this size, inside its margin.
const panelWidth, panelHeight, margin = 300.0, 200.0, 60.0

type series struct {
	name, colour string
	value        func(step) float64
}

// chart draws memory and latency against the number of workspaces, as SVG.
func chart(steps []step) []byte {
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %v %v" font-family="sans-serif" font-size="11">`+"\n", 2*(panelWidth+2*margin), panelHeight+2*margin)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	ms := func(d time.Duration) float64 { return d.Seconds() * 1e3 }
	panel(&svg, margin, "Resident memory when idle, MB", steps,
		series{"after creating", "#0072b2", func(s step) float64 { return s.grown / 1e6 }},
		series{"after a restart", "#56b4e9", func(s step) float64 { return s.restarted / 1e6 }})
	panel(&svg, panelWidth+3*margin, "Latency with 8 clients, ms", steps,
		series{"get p50", "#0072b2", func(s step) float64 { return ms(s.get.p50) }},
		series{"get p99", "#56b4e9", func(s step) float64 { return ms(s.get.p99) }},
		series{"patch p50", "#d55e00", func(s step) float64 { return ms(s.patch.p50) }},
		series{"patch p99", "#e69f00", func(s step) float64 { return ms(s.patch.p99) }})
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func panel(svg *bytes.Buffer, left float64, title string, steps []step, lines ...series) {
	const ticks = 4
	var highest float64
	for _, line := range lines {
		for _, s := range steps {
			highest = max(highest, line.value(s))
		}
	}
	unit := math.Pow(10, math.Floor(math.Log10(highest/ticks)))
	top, most := math.Ceil(highest/ticks/unit)*unit*ticks, float64(steps[len(steps)-1].workspaces)
	text := func(x, y float64, anchor, colour, words string) {
		fmt.Fprintf(svg, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, words)
	}
	fmt.Fprintf(svg, `<g transform="translate(%v %v)">`+"\n", left, margin)
	text(0, -36, "start", "black", title)
	text(panelWidth/2, panelHeight+36, "middle", "black", "workspaces")
	for i := range ticks + 1 {
		share := float64(i) / ticks
		y := panelHeight * (1 - share)
		fmt.Fprintf(svg, `<line x2="%v" y1="%v" y2="%[2]v" stroke="#ddd"/>`+"\n", panelWidth, y)
		text(-6, y+4, "end", "black", fmt.Sprintf("%.4g", top*share))
		text(panelWidth*share, panelHeight+18, "middle", "black", count(most*share))
	}
	for i, line := range lines {
		text(float64(i)*panelWidth/float64(len(lines)), -16, "start", line.colour, "— "+line.name)
		fmt.Fprintf(svg, `<polyline fill="none" stroke="%s" stroke-width="2" points="`, line.colour)
		for _, s := range steps {
			fmt.Fprintf(svg, "%.1f,%.1f ", panelWidth*float64(s.workspaces)/most, panelHeight*(1-line.value(s)/top))
		}
		svg.WriteString("\"/>\n")
	}
	svg.WriteString("</g>\n")
}

package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A result is what one trial measured. Zero means not measured.
type result struct {
	rate      float64 // messages a second
	cpu       float64 // µs a message, of the contender's processes together
	brokerCPU float64 // µs a message
	peak      float64 // MB, the sum of the peaks of the contender's processes
	notes     []note
	timings   []timing
}

// A timing is how long one call took.
type timing struct {
	call string
	ms   float64
}

// A note is a figure that only some scenarios have.
type note struct {
	format string // with one %s
	value  float64
}

type row []string

var header = row{"Scenario", "Contender", "msg/s", "CPU µs/msg", "Broker µs/msg", "Peak MB", "Rate ratio", "CPU ratio", "Notes"}

// summarize gives a row of medians for each contender. Absolute figures drift between rounds, so ratios are taken
// within each round first.
func summarize(s scenario, results [][]result) []row {
	var rows []row
	for i, rounds := range results {
		over := func(of func(own, first result) float64) float64 {
			values := make([]float64, len(rounds))
			for round := range rounds {
				values[round] = of(rounds[round], results[0][round])
			}
			return median(values)
		}
		var rateRatio, cpuRatio float64
		if i > 0 {
			rateRatio = over(func(own, first result) float64 { return first.rate / own.rate })
			cpuRatio = over(func(own, first result) float64 { return first.cpu / own.cpu })
		}
		var notes []string
		for n, note := range rounds[0].notes {
			value := over(func(own, _ result) float64 { return own.notes[n].value })
			notes = append(notes, fmt.Sprintf(note.format, digits(value)))
		}
		rows = append(rows, row{
			s.name, s.contenders[i].name,
			figure(over(func(own, _ result) float64 { return own.rate })),
			figure(over(func(own, _ result) float64 { return own.cpu })),
			figure(over(func(own, _ result) float64 { return own.brokerCPU })),
			figure(over(func(own, _ result) float64 { return own.peak })),
			figure(rateRatio), figure(cpuRatio), strings.Join(notes, ", "),
		})
	}
	return rows
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func figure(v float64) string {
	if v == 0 || math.IsNaN(v) || math.IsInf(v, 0) {
		return "–"
	}
	return digits(v)
}

func digits(v float64) string {
	switch {
	case v < 10:
		return strconv.FormatFloat(v, 'f', 2, 64)
	case v < 100:
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	return thousands(int(math.Round(v)))
}

func thousands(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", thousands(n/1000), n%1000)
}

func printTable(out io.Writer, rows []row) {
	if len(rows) == 0 {
		return
	}
	rule := row{"---", "---", "--:", "--:", "--:", "--:", "--:", "--:", "---"}
	printMarkdown(out, slices.Concat([]row{header, rule}, rows))
	fmt.Fprintln(out, "\nMedians over the rounds. A ratio is the scenario's first row divided by this row, within each round.")
}

// withTimings adds a scenario's medians as a column to the table of calls, which the first such scenario starts.
func withTimings(table []row, name string, rounds []result) []row {
	if table == nil {
		table = []row{{"Call"}, {"---"}}
		for _, t := range rounds[0].timings {
			table = append(table, row{t.call})
		}
	}
	table[0], table[1] = append(table[0], name+", ms"), append(table[1], "--:")
	for i := range rounds[0].timings {
		var values []float64
		for _, r := range rounds {
			values = append(values, r.timings[i].ms)
		}
		table[2+i] = append(table[2+i], digits(median(values)))
	}
	return table
}

func printMarkdown(out io.Writer, rows []row) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintln(out)
	table := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	for _, r := range rows {
		fmt.Fprintf(table, "| %s\t|\n", strings.Join(r, "\t| "))
	}
	table.Flush()
}

func printScenarios(out io.Writer, all []scenario) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SCENARIO\tMESSAGES\tBYTES\tQUICK\tCONTENDERS")
	for _, s := range all {
		var names []string
		for _, c := range s.contenders {
			names = append(names, c.name)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%t\t%s\n", s.name, thousands(s.load.count), thousands(s.load.size), s.quick, strings.Join(names, "; "))
	}
	table.Flush()
}

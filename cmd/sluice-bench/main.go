// Command sluice-bench measures the binaries beside it against a RabbitMQ 4 at SLUICE_AMQP_URL, in turns with bare
// go-amqp programs and, if BENTO names its binary, with Bento. It checks what arrived and prints a Markdown table.
//
// scenarios.go is the table of what is measured. A trial is one contender's turn in one round.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
)

const defaultRounds = 5

// roles are the programs that trials run this binary as, so that their CPU and memory are counted apart from its own.
var roles = map[string]func(ctx context.Context, args []string) error{
	"nats-server": serveNATS,
	"responder":   respond,
}

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal("sluice-bench: ", err)
	}
}

func run(ctx context.Context) error {
	patterns := flag.String("run", "", "scenarios to run, as `names` with commas and wildcards: 'main,sink-*', or '*' for all\n"+
		"(default: main, then one round of each that -list marks as quick)")
	rounds := flag.Int("rounds", 0, fmt.Sprintf("rounds of each scenario (default %d)", defaultRounds))
	count := flag.Int("count", 0, "messages in each trial (default: the scenario's own)")
	only := flag.String("only", "", "run only the contenders whose names contain this `text`")
	list := flag.Bool("list", false, "list the scenarios")
	flag.Parse()
	if role := roles[flag.Arg(0)]; role != nil {
		return role(ctx, flag.Args()[1:])
	}
	if flag.NArg() > 0 || *rounds < 0 || *count < 0 || *count == 1 {
		return errors.New("takes only flags, with at least 1 round and 2 messages; see -help")
	}
	if *list {
		printScenarios(os.Stdout, scenarios())
		return nil
	}

	chosen, err := choose(scenarios(), *patterns)
	if err != nil {
		return err
	}
	broker, err := dialBroker(ctx)
	if err != nil {
		return err
	}
	defer broker.close()

	var failures []error
	var rows, timings []row
	for _, s := range chosen {
		s.rounds, s.load.count = cmp.Or(*rounds, s.rounds, defaultRounds), cmp.Or(*count, s.load.count)
		s.contenders = available(s, *only)
		results, err := compete(ctx, broker, s)
		if ctx.Err() != nil {
			failures = append(failures, errors.New("interrupted"))
			break
		}
		if err != nil {
			log.Printf("%s failed", s.name)
			failures = append(failures, err)
			continue
		}
		rows = append(rows, summarize(s, results)...)
		if len(results) > 0 && results[0][0].timings != nil {
			timings = withTimings(timings, s.name, results[0])
		}
	}
	printTable(os.Stdout, rows)
	printMarkdown(os.Stdout, timings)
	return errors.Join(failures...)
}

func choose(all []scenario, patterns string) ([]scenario, error) {
	var chosen []scenario
	if patterns == "" {
		for _, s := range all {
			if s.quick {
				s.rounds = 1
			}
			if s.quick || s.name == "main" {
				chosen = append(chosen, s)
			}
		}
		return chosen, nil
	}
	for pattern := range strings.SplitSeq(patterns, ",") {
		before := len(chosen)
		for _, s := range all {
			if ok, _ := path.Match(pattern, s.name); ok {
				chosen = append(chosen, s)
			}
		}
		if len(chosen) == before {
			return nil, fmt.Errorf("no scenario matches %q; -list shows them", pattern)
		}
	}
	return chosen, nil
}

// available leaves out the contenders that were not asked for, and those whose programs are not at hand.
func available(s scenario, only string) []contender {
	return slices.DeleteFunc(slices.Clone(s.contenders), func(c contender) bool {
		for _, variable := range c.needs {
			if os.Getenv(variable) == "" {
				log.Printf("%s: leaving out %s, as %s is not set", s.name, c.name, variable)
				return true
			}
		}
		return !strings.Contains(c.name, only)
	})
}

// compete returns each contender's results by round. Each round starts with another contender, so that none always
// inherits the same predecessor's leftovers in the broker and the page cache.
func compete(ctx context.Context, b *broker, s scenario) ([][]result, error) {
	results := make([][]result, len(s.contenders))
	for round := range s.rounds {
		for turn := range s.contenders {
			i := (round + turn) % len(s.contenders)
			c := s.contenders[i]
			r, err := runTrial(ctx, b, s.load, c)
			if err != nil {
				return nil, fmt.Errorf("%s, %s: %w", s.name, c.name, err)
			}
			outcome := figure(r.rate) + " msg/s"
			if r.rate == 0 {
				outcome = "done"
			}
			log.Printf("%s, round %d of %d, %s: %s", s.name, round+1, s.rounds, c.name, outcome)
			results[i] = append(results[i], r)
		}
	}
	return results, nil
}

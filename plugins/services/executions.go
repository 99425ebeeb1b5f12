package services

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-gateway/sluice/sdk"
)

// mostExecutions stands in for no limit. An execution costs some 40 kB on both sides of the process boundary, which the
// bound on the bytes of messages does not see.
const mostExecutions = 4096

// execute handles up to limit messages at a time, and never has the broker send more than it could start on. It gets
// the bodies of one media type, or all.
func execute(ctx context.Context, host *sdk.Host, source *sdk.Source, limit int, mediaType string, handle func(*sdk.Delivery) error) error {
	consumer, err := host.Open(source)
	if err != nil {
		return err
	}
	if limit <= 0 || limit > mostExecutions {
		limit = mostExecutions
	}
	busy := make(chan struct{}, limit)
	executions, ctx := errgroup.WithContext(ctx)
	executions.Go(func() error {
		for {
			busy <- struct{}{} // waits for a free execution
			<-busy
			if ctx.Err() != nil {
				return nil
			}
			deliveries, _, err := consumer.Fetch(sdk.FetchOptions{
				Max: uint32(limit - len(busy)), Wait: sdk.Forever, KeepCredit: true, Bodies: true, OnlyMediaType: mediaType,
			})
			if err != nil || len(deliveries) == 0 {
				return err
			}
			for _, d := range deliveries {
				busy <- struct{}{}
				executions.Go(func() error {
					defer func() { <-busy }()
					return handle(d)
				})
			}
		}
	})
	return executions.Wait()
}

package jetstream_test

import (
	"context"
	"iter"
	"testing"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
	"github.com/sluice-gateway/sluice/host/store/storetest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) storetest.Place {
		c := newGateway(t)
		return storetest.Place{
			Open: func() store.Store { return jetstreamtest.Open(t, c) },
			Import: func(ctx context.Context, items iter.Seq2[store.Item, error]) error {
				return jetstream.Import(ctx, c, items)
			},
		}
	})
}

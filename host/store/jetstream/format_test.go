package jetstream_test

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/store"
)

func TestFormatOneIsReadAndWritten(t *testing.T) {
	t.Parallel()
	c := newGateway(t)
	js := client(t, c.URL)
	stream := must(js.CreateStream(t.Context(), natsjs.StreamConfig{
		Name: "sluice_sluice_file1", Subjects: []string{"sluice.sluice.store.file1.>"}, Metadata: map[string]string{"sluice.format": "1"},
		MaxMsgsPerSubject: 1, AllowAtomicPublish: true, AllowDirect: true, AllowRollup: true, AllowMsgTTL: true,
	}))
	const topics = "sluice.sluice.store.file1.topic."
	must(js.Publish(t.Context(), "sluice.sluice.store.file1.fence.s", []byte("0")))
	must(js.PublishMsg(t.Context(), &nats.Msg{Subject: topics + "a.b%2Ec", Data: []byte("old"), Header: nats.Header{"Sluice": {"123+7 STRING s=s"}}}))

	h := start(t, c)
	epoch := crc32.ChecksumIEEE(fmt.Append(nil, "sluice_sluice_file1 ", stream.CachedInfo().Created.UnixMilli()))
	want := store.Stamp{Epoch: strconv.FormatUint(uint64(epoch), 36), Sequence: 2, Offset: 7, Millis: 123, Size: 3}
	if head := must(h.Head("a/b.c")); head.Stamp != want || head.Origin.Text != plain.Text {
		t.Errorf("got %+v, want %+v", head, want)
	}
	written := records(plain, 456, "x=new", "a/b.c")
	written[0].Order = store.Order{Key: "n=1", Turn: 9, Link: 3}
	h.commit(written)
	value, marker := must(stream.GetMsg(h.ctx, 3)), must(stream.GetMsg(h.ctx, 4))
	same(t, []string{value.Subject, value.Header.Get("Sluice"), value.Header.Get("Sluice-Order"), string(value.Data)},
		topics+"x", "456+7 STRING s=s", "k=n%3D1&t=9", "new")
	same(t, []string{marker.Header.Get("Sluice"), marker.Header.Get("Sluice-Order"), marker.Header.Get("Nats-TTL")}, "456+7 REMOVED s=s", "", "1h0m0s")
	if order := must(h.Head("x")).Order; order.Link != 3 {
		t.Errorf("the writer itself has the order as %+v", order)
	}
}

func TestTheServerRepublishesOnlyIfAsked(t *testing.T) {
	t.Parallel()
	c := newGateway(t)
	conn := client(t, c.URL).Conn()
	live := must(conn.SubscribeSync("sluice.sluice.live.topic.a"))
	check(t, conn.Flush())
	h := start(t, c)
	h.publish(plain, "a=private")
	h.Close()
	c.Republish = true
	start(t, c).publish(plain, "a=public")
	same(t, []string{string(must(live.NextMsg(time.Minute)).Data)}, "public")
}

package natsread

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/embedded"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	patience = time.Minute
	stored   = "sluice.my=20id.store.file1.topic."
	get      = directGet + "sluice_my=20id_file1." + stored
	live     = "sluice.my=20id.live.topic."
)

var plain = store.NewOrigin("s", pb.Type_TYPE_STRING, store.Properties{})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type fixture struct {
	*testing.T
	*Server
	faults chan error // that the server tells clients of
}

func start(t *testing.T) *fixture {
	t.Parallel()
	topics := must(embedded.Open(embedded.Config{Dir: t.TempDir()}, hclog.NewNullLogger()))
	t.Cleanup(topics.Close)
	f := &fixture{t, must(Serve(Config{ID: "my id", Listen: "127.0.0.1:0", Password: "secret"}, topics, hclog.NewNullLogger())), make(chan error, 9)}
	t.Cleanup(f.Close)
	f.check(topics.OpenLog(t.Context(), plain.Log, "s", nil))
	return f
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) commit(path string, origin *store.Origin, value string) {
	r := store.Record{Value: []byte(value)}
	r.Path, r.Origin, r.Millis = path, origin, time.Now().UnixMilli()
	f.check(f.topics.Commit(f.Context(), origin.Log, []store.Record{r}))
}

func (f *fixture) connect() *nats.Conn {
	conn := must(nats.Connect(f.Address(), nats.UserInfo("reader", "secret"), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { f.faults <- err })))
	f.Cleanup(conn.Close)
	return conn
}

func (f *fixture) subscribe(subject string) *nats.Subscription {
	conn := f.connect()
	subscription := must(conn.SubscribeSync(subject))
	f.check(errors.Join(subscription.SetPendingLimits(-1, -1), conn.Flush()))
	return subscription
}

// raw signs in without a library, and sends commands.
func (f *fixture) raw(commands string) *bufio.Reader {
	conn := must(net.Dial("tcp", f.Address()))
	f.Cleanup(func() { _ = conn.Close() })
	f.check(conn.SetDeadline(time.Now().Add(patience)))
	fmt.Fprint(conn, `CONNECT {"verbose":false,"headers":true,"user":"reader","pass":"secret"}`, "\r\n", commands)
	return bufio.NewReader(conn)
}

func awaitLine(from *bufio.Reader, start string) string {
	for {
		if line := must(from.ReadString('\n')); strings.HasPrefix(line, start) {
			return line
		}
	}
}

func TestUpdatesAndLastValues(t *testing.T) {
	f := start(t)
	f.commit("a/b.c", plain, "old")
	updates, conn := f.subscribe(live+"a.>"), f.connect()
	expect := func(m *nats.Msg, want string) {
		t.Helper()
		_, origin, _ := strings.Cut(m.Header.Get("Sluice"), " ")
		got := fmt.Sprintf("%q %s %s<%s %s %s", m.Data, origin, m.Header.Get(nats.JSSequence), m.Header.Get(nats.JSLastSequence), m.Header.Get(nats.JSStream), m.Header.Get(nats.JSSubject))
		if want += " sluice_my=20id_file1 " + stored + "a.b%2Ec"; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
		must(time.Parse(time.RFC3339Nano, m.Header.Get(nats.JSTimeStamp)))
	}
	expect(must(conn.Request(get+"a.b%2Ec", nil, patience)), `"old" STRING s=s 1<`)
	f.commit("other", plain, "unseen")
	f.commit("a/"+strings.Repeat(".", maxSubjectBytes), plain, "a subject that is too long")
	f.commit("a/b.c", plain, "new")
	f.commit("a/b.c", plain.Marker(), "")
	expect(must(updates.NextMsg(patience)), `"new" STRING s=s 4<1`)
	expect(must(updates.NextMsg(patience)), `"" REMOVED s=s 5<4`)

	for subject, want := range map[string]string{
		get + "a.b%2Ec": "404", get + "%zz": "404", directGet + "sluice_my=20id_state." + stored + "other": "404",
		strings.ReplaceAll(get, "file1", "file2") + "other": "404", directGet + "sluice_my=20id_file1": "408",
	} {
		if line := awaitLine(f.raw("SUB inbox 1\r\nPUB "+subject+" inbox 0\r\n\r\n"), "NATS/1.0"); !strings.HasPrefix(line, "NATS/1.0 "+want) {
			t.Errorf("%s gave %q, want the status %s", subject, line, want)
		}
	}
}

func TestClientsCanOnlyRead(t *testing.T) {
	f := start(t)
	for _, user := range [][2]string{{"reader", "wrong"}, {hostUser, "secret"}, {}} {
		if _, err := nats.Connect(f.Address(), nats.UserInfo(user[0], user[1])); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("%q gave %v", user, err)
		}
	}
	f.commit("a", plain, "forged")
	updates, conn := f.subscribe("sluice.>"), f.connect()
	for _, subject := range []string{live + "b", stored + "b", "$JS.API.STREAM.INFO.sluice_my=20id_state"} {
		f.check(conn.Publish(subject, nil))
		if err := <-f.faults; !errors.Is(err, nats.ErrPermissionViolation) {
			t.Errorf("writing to %s gave %v", subject, err)
		}
	}
	f.check(conn.PublishRequest(get+"a", live+"b", nil))
	f.check(conn.PublishMsg(&nats.Msg{Subject: get + "a", Header: nats.Header{"Nats-Trace-Dest": {live + "b"}}}))
	must(conn.Request(get+"a", nil, patience)) // requests are answered in order
	f.commit("b", plain, "true")
	if m := must(updates.NextMsg(patience)); string(m.Data) != "true" {
		t.Errorf("a client has made another receive %q", m.Data)
	}
}

func TestAClientThatReadsNothingHoldsNobodyUp(t *testing.T) {
	f := start(t)
	awaitLine(f.raw("SUB > 1\r\nPING\r\n"), "PONG")
	passing := store.NewOrigin("s", pb.Type_TYPE_STRING, store.Properties{DontRetain: true})
	f.check(f.topics.OpenLog(t.Context(), passing.Log, "s", nil))
	updates, value := f.subscribe(live+"a"), bytes.Repeat([]byte{'x'}, 1<<20)
	for range 2 * backlogBytes / len(value) {
		f.commit("a", passing, string(value))
		must(updates.NextMsg(patience))
	}
}

func TestAnAddressThatCannotBeUsed(t *testing.T) {
	f := start(t)
	for _, address := range []string{f.Address(), "4222"} {
		if _, err := Serve(Config{Listen: address, Password: "secret"}, f.topics, hclog.NewNullLogger()); err == nil || !strings.Contains(err.Error(), "host.nats.listen") {
			t.Errorf("%s gave %v", address, err)
		}
	}
}

package e2e

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/centrifugal/fdelta"
	"github.com/chromedp/chromedp"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// TestDashboard runs examples/dashboard as it stands, but for its addresses and its queue's name.
func TestDashboard(t *testing.T) {
	t.Parallel()
	example := filepath.Join(checkout, "examples", "dashboard")
	read := func(name string, replacements ...string) []byte {
		return []byte(strings.NewReplacer(replacements...).Replace(string(must(os.ReadFile(filepath.Join(example, name))))))
	}
	site := http.NewServeMux()
	site.Handle("/", http.FileServer(http.Dir(filepath.Join(example, "site"))))
	allowed, stranger := httptest.NewServer(site), httptest.NewServer(site)
	t.Cleanup(allowed.Close)
	t.Cleanup(stranger.Close)

	queue := brokertest.NewRabbit(t).Queue("classic")
	g := newGateway(t, obj{})
	g.args = []string{"-c", g.write("sluice.yaml", read("sluice.yaml", "http://127.0.0.1:8086", allowed.URL, "dashboard.machines", queue))}
	g.start()
	config := read("site/config.js", "http://127.0.0.1:8085", g.url)
	site.HandleFunc("/config.js", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/javascript")
		_, _ = w.Write(config)
	})
	report := func(site string) {
		args := []string{"send", "reports", "--lines", "--property", "site=" + site, "--property", "machine=press"}
		if code, output := g.try(bytes.NewReader(read("press.jsonl")), args...); code != 0 {
			t.Fatal(output)
		}
	}

	b := openTab(t, allowed.URL)
	b.see("#state", "Live")
	report("office")
	report("plant")
	b.see("header", "1 whole · 2 as deltas")
	b.until(`[...document.querySelectorAll('h2, dd')].map(e => e.textContent).join('|') === %s`,
		"plant/press|Hydraulic press HP-400|Halle Süd, line 2|HP400-2019-00731|7.4.2|after 50000 cycles|cooling|41202|63")

	decodeRandomDeltas(b)

	// call gives what a script in the page can read of an answer.
	call := func(method, route string) string {
		return b.eval(`import('./config.js')
			.then(c => fetch(c.gateway + '/api/v1/' + %s + '&token=' + c.token, {method: %s}))
			.then(async r => r.status + ' ' + await r.text(), () => 'blocked')`, route, method)
	}
	if all := call("GET", "topics?selector=?.*//"); !strings.Contains(all, "plant/press") || strings.Contains(all, "office") {
		t.Errorf("every topic that the page can list: %s", all)
	}
	contains(t, call("GET", "history?path=office/press"), "403")
	contains(t, call("GET", "services?"), "blocked")
	contains(t, call("POST", "services/machines/pause?"), "blocked")
	contains(t, call("DELETE", "services/machines?"), "blocked")
	if s := g.status("machines"); s.State != "ACTIVE" {
		t.Errorf("the page has changed the service: %+v", s)
	}

	b.do(chromedp.Navigate(stranger.URL))
	b.see("#state", "No connection")
	b.until(`!document.querySelector('article')`)
	contains(t, call("GET", "topics?"), "blocked")
}

// decodeRandomDeltas holds the page's decoder to the gateway's encoder. It must also refuse a delta that is cut short.
func decodeRandomDeltas(b tab) {
	var cases [][3][]byte
	for seed := range 100 {
		p := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 20, 200), 4, 4).Example(seed)
		base, target := slices.Concat(p[0], p[1], p[2]), slices.Concat(p[2], p[3][seed%20:], p[0])
		cases = append(cases, [3][]byte{base, fdelta.Create(base, target), target})
	}
	right := b.eval(`import('./delta.js').then(({applyDelta}) => JSON.parse(%s).filter(texts => {
		const [base, delta, target] = texts.map(text => Uint8Array.from(atob(text), c => c.charCodeAt(0)));
		if (applyDelta(base, delta).join() !== target.join()) return false;
		try { applyDelta(base, delta.slice(0, -1)); } catch { return true; }
	}).length)`, string(must(json.Marshal(cases))))
	if right != "100" {
		b.t.Errorf("%s of 100 deltas were decoded as they should be", right)
	}
}

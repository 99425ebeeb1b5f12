package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// tab is a page in a headless Chromium of its own.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// openTab fails the test on any uncaught exception and any breach of a Content-Security-Policy.
func openTab(t *testing.T, url string) tab {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal("the browser tests need chromium on PATH")
	}
	// chromedp adds --no-sandbox for root, and only for root.
	allocator, closeBrowser := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 800), chromedp.WSURLReadTimeout(brokertest.Patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true))...)
	ctx, closeTab := chromedp.NewContext(allocator)
	var reading sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		closeBrowser()
		reading.Wait()
	})
	messages := chromedp.Console(ctx)
	reading.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.Type == chromedp.ConsoleException || strings.Contains(m.Text, "Content Security Policy") {
				t.Errorf("in the browser: %s (%s:%d)", m.Text, m.URL, m.Line+1)
			}
		}
	})
	b := tab{t, ctx}
	b.do(chromedp.Navigate(url))
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, brokertest.Patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// eval gives a JavaScript expression's value, awaited, as text. In the format, %s stands for a quoted argument.
func (b tab) eval(format string, arguments ...string) string {
	b.t.Helper()
	var quoted []any
	for _, argument := range arguments {
		quoted = append(quoted, must(json.Marshal(argument)))
	}
	script := "(async () => String(await (" + fmt.Sprintf(format, quoted...) + ")))()"
	ctx, cancel := context.WithTimeout(b.ctx, brokertest.Patience)
	defer cancel()
	text, err := chromedp.Run(ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%s: %v", script, err)
	}
	return text
}

// until waits for an expression to be true.
func (b tab) until(format string, arguments ...string) {
	b.t.Helper()
	for deadline := time.Now().Add(brokertest.Patience); b.eval(format, arguments...) != "true"; time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("never true: %s %q\nThe page:\n%.3000s", format, arguments, b.eval("document.body.innerText"))
		}
	}
}

// see waits for a visible element that matches the selector and holds the text.
func (b tab) see(selector, text string) {
	b.t.Helper()
	b.until(`[...document.querySelectorAll(%s)].some(e => e.checkVisibility() && e.textContent.includes(%s))`, selector, text)
}

// click uses the mouse, once the element is there and the page is not busy.
func (b tab) click(selector string) {
	b.t.Helper()
	b.until(`!document.querySelector('[aria-busy]') && document.querySelector(%s)?.checkVisibility()`, selector)
	b.eval(`document.querySelector(%s).scrollIntoView({block: 'nearest'})`, selector)
	var x, y float64
	place := b.eval(`(r => (r.x + r.width / 2) + ' ' + (r.y + r.height / 2))(document.querySelector(%s).getBoundingClientRect())`, selector)
	must(fmt.Sscan(place, &x, &y))
	b.do(chromedp.MouseClickXY(x, y))
}

func (b tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

const markup = `<img src=x onerror=alert(1)><i>hi<i>`

// expectNoMarkup checks that no element of markup was made.
func (b tab) expectNoMarkup() {
	b.t.Helper()
	b.until(`!document.querySelector('main img, main i')`)
}

func documentAt(path, body string) *amqp.Message {
	return &amqp.Message{Data: [][]byte{[]byte(body)}, ApplicationProperties: obj{"path": path}}
}

// TestConsole is one test so that it pays for one browser.
func TestConsole(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	documents, readings, orders := rabbit.Queue("classic"), rabbit.Queue("classic"), rabbit.Queue("classic")
	sink := newEndpoint(t, func(string) (int, string) { return http.StatusServiceUnavailable, markup })
	g := start(t, servicesOf(
		serviceOf(t, "documents", "QUEUE_LISTENER", obj{"sourceName": documents, "diffusionTopicTemplate": "${path}"},
			obj{"payloadConverters": chain("$BytesMessageToJSONConverter")}),
		serviceOf(t, "readings", "QUEUE_LISTENER", obj{"sourceName": readings, "diffusionTopicTemplate": "${path}"},
			obj{"topicProperties": obj{"topicType": "INT64", "timeSeries": true}}),
		sinkListener(t, "orders", orders, "", sink.sinks())))
	b := openTab(t, g.url+"/#token="+token)
	for _, part := range []struct {
		name string
		run  func(tab)
	}{
		{"signing in", signInAndOut},
		{"reading JSON", readRandomJSON},
		{"topics", func(b tab) { browseTopics(b, g, rabbit, documents) }},
		{"a time series", func(b tab) { plotAndPause(b, g, rabbit, readings) }},
		{"a stuck queue", func(b tab) { clearStuckQueue(b, g, rabbit, documents) }},
		{"an outage at a sink", func(b tab) { moveAsideInAnOutage(b, g, rabbit, orders) }},
		{"plugins", func(b tab) {
			b.press("4")
			b.see(".plugin:has(.badge.good)", "sluice-plugin-converters")
		}},
		{"an outage", func(b tab) {
			g.kill()
			b.see("#offline", "does not answer")
		}},
	} {
		if !t.Run(part.name, func(t *testing.T) { part.run(tab{t, b.ctx}) }) {
			return
		}
	}
}

func signInAndOut(b tab) {
	b.see(".service", "documents")
	b.until(`location.hash === ''`)
	b.click("#sign-out")
	b.until(`sessionStorage.length === 0 && !document.querySelector('.service')`)
	b.press("wrong" + kb.Enter)
	b.see("#sign-in-error", "the token is not known")
	b.press(token + kb.Enter)
	b.see(".service", "Active")
}

// readRandomJSON holds the page's own JSON reader to encoding/json, on strings full of syntax and on any integer.
func readRandomJSON(b tab) {
	text := rapid.StringOf(rapid.RuneFrom([]rune(`{}[],:"\ é` + "\n")))
	documents := rapid.MapOf(text, rapid.SliceOf(rapid.MapOf(text, rapid.Int64())))
	var cases [][2]string
	for seed := range 25 {
		document := documents.Example(seed)
		cases = append(cases, [2]string{string(must(json.Marshal(document))), string(must(json.MarshalIndent(document, "", "  ")))})
	}
	wrong := b.eval(`import('./js/json.js').then(({indent, members}) => JSON.parse(%s).find(([compact, indented]) => {
		const rebuilt = [...members(compact)].map(([name, value]) => JSON.stringify(name) + ':' + value);
		return indent(compact) !== indented || '{' + rebuilt + '}' !== compact;
	}) ?? '')`, string(must(json.Marshal(cases))))
	if wrong != "" {
		b.t.Errorf("misread: %s", wrong)
	}
}

func browseTopics(b tab, g *gateway, rabbit *brokertest.Rabbit, queue string) {
	b.press("2")
	b.see(".empty", "No topics yet")
	// A tree that saw only some of the topics would start open, so they arrive while it is out of sight.
	b.press("1")
	b.see("h1", "Services")
	messages := []*amqp.Message{
		documentAt("a/exact", `{"n":9007199254740993,"s":"}\",\"sequence\":"}`), documentAt("a/huge", `"`+strings.Repeat("x", 100_000)+`"`), documentAt("a/"+markup, `"`+markup+`"`),
	}
	for _, n := range numbers(100, 400) {
		messages = append(messages, documentAt("many/"+n, n))
	}
	rabbit.Send(queue, messages...)
	g.awaitPublished("documents", len(messages))
	b.press("2")
	b.see(".toolbar", "303 topics")

	b.click(`.row[title="many"]`)
	b.see(`.row[title="many/100"] .value`, "100")
	b.press(kb.End)
	b.see(`.row[title="many/399"] .value`, "399")
	b.until(`document.querySelectorAll('.row').length < 40`)
	rabbit.Send(queue, documentAt("many/399", `"changed"`))
	b.see(`.row[title="many/399"] .value`, "changed")
	// The browser lists a request once it has ended, which the first subscription has.
	b.until(`performance.getEntriesByType('resource').some(r => /subscribe.*many%%2F100/.test(r.name) && !r.name.includes('many%%2F200'))`)

	// chromedp types a key even if the page has taken it as a shortcut.
	b.press("/" + kb.Backspace + "A/" + kb.Enter)
	b.see(".toolbar", "3 matching")
	b.see(".topic h2", markup)
	b.see(".topic pre", markup)
	b.expectNoMarkup()
	b.press(kb.ArrowDown)
	b.see(".topic pre", "{\n  \"n\": 9007199254740993,\n  \"s\": \"}\\\",\\\"sequence\\\":\"\n}")
	b.press(kb.ArrowDown)
	b.see(".topic pre", "cut: 80,000 more characters")

	// A megabyte within a second is more than the page will take as a stream.
	b.see(".toolbar", "Live")
	rabbit.Send(queue, documentAt("a/huge", `"`+strings.Repeat("x", 1<<20)+`"`))
	b.see(".toolbar", "Sampled")
	rabbit.Send(queue, documentAt("a/huge", `"small again"`))
	b.see(".topic pre", "small again")
}

func plotAndPause(b tab, g *gateway, rabbit *brokertest.Rabbit, queue string) {
	reading := func(text string) *amqp.Message {
		return &amqp.Message{Value: text, ApplicationProperties: obj{"path": "level"}}
	}
	rabbit.Send(queue, reading("1"), reading("5"), reading("3"))
	g.awaitPublished("readings", 3)
	b.press("1")
	b.see(`[aria-label="readings"] .counts`, "Published3")
	b.click(`[aria-label="readings"] .toggle`)
	b.see(`[aria-label="readings"]`, "REQUESTED")
	g.awaitPaused("readings", "REQUESTED")

	b.press("2")
	b.see(`.row[title="level"]`, "stale")
	b.click(`.row[title="level"]`)
	b.see("figure:has(path.line)", "The last 3 values")
	ask[status](g, "POST", "/services/readings/resume", nil)
	rabbit.Send(queue, reading("9223372036854775807"))
	b.see("figure", "The last 4 values")
	b.see(".topic pre", "9223372036854775807")
	b.until(`!document.querySelector('.tree').textContent.includes('stale')`)

	b.press("1")
	b.click(`[aria-label="readings"] .restart`)
	b.see("#toast", "readings is active")
}

func clearStuckQueue(b tab, g *gateway, rabbit *brokertest.Rabbit, queue string) {
	const row = `[aria-label="documents"] `
	moveAside := func() {
		b.see(row+".error", "JSON")
		b.see(row+".remedy", "APPLICATION_ERROR")
		b.see(row+".holding", g.awaitHeld("documents", markup).ID)
		b.click(row + ".move-aside")
		b.click("dialog .primary")
		rabbit.AwaitCount(queue+".dlq", 1)
		g.awaitPaused("documents")
		b.click(row + "a")
		b.see(".toolbar", "1 dead letter")
	}
	bad := documentAt(markup, markup)
	bad.ApplicationProperties["big"] = int64(9007199254740993)
	rabbit.Send(queue, bad)
	moveAside()

	b.click("button.link")
	b.see(".letter pre", markup)
	b.see(".letter dd", "9007199254740993")
	b.expectNoMarkup()
	b.click(".letter .resend")
	b.click("dialog .primary")
	b.see(".empty", "No dead letters")
	b.press("1")
	moveAside()

	b.click(".toolbar .delete")
	b.see("dialog", "Delete all dead letters of documents?")
	b.press(kb.Enter) // on Cancel
	b.click("td input")
	b.click(".toolbar .delete")
	b.see("dialog", "Delete 1 dead letter of documents?")
	rabbit.AwaitCount(queue+".dlq", 1)
	b.click("dialog .primary")
	b.see(".empty", "No dead letters")
	rabbit.AwaitCount(queue+".dlq", 0)
}

func moveAsideInAnOutage(b tab, g *gateway, rabbit *brokertest.Rabbit, queue string) {
	const row = `[aria-label="orders"] `
	rabbit.Send(queue, &amqp.Message{Value: "first"}, &amqp.Message{Value: markup, ApplicationProperties: obj{markup: int64(9007199254740993)}})
	first := g.awaitHeld("orders", "first").ID
	b.press("1")
	b.see(row+".holding", first)

	// A click means the message that was on show, although another has taken its place.
	b.click(row + ".move-aside")
	b.see("dialog", first)
	g.cli("resume", "orders", "--dead-letter", "--message", first)
	second := g.awaitHeld("orders", markup).ID
	b.see(row+".holding", second)
	b.click("dialog .primary")
	b.see(row+"[role=alert]", "Could not move the message aside")
	equal(b.t, "dead letters", []int{rabbit.Count(queue + ".dlq")}, 1)

	b.click(row + ".restart")
	b.see(row+".counts", "Redelivered1")
	g.awaitHeld("orders", markup)
	b.click(row + ".show-held")
	b.see(".held h2", second)
	b.see(".held .error", "503")
	b.see(".held pre", markup)
	b.see(".held dt", markup)
	b.see(".held dd", "9007199254740993")
	b.expectNoMarkup()
	b.click(".held .move-aside")
	b.see("dialog", "Message "+second+" moves")
	b.click("dialog .primary")
	rabbit.AwaitCount(queue+".dlq", 2)
	b.see(row+".counts", "Failed2")
	b.until(`!document.querySelector(%s).checkVisibility()`, row+".holding")
}

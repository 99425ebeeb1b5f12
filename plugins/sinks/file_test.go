package sinks

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func content(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func TestFileConforms(t *testing.T) {
	sdktest.Conform(t, component(t, "$File"), asJSON(object{"path": filepath.Join(t.TempDir(), "a")}), sdktest.Text("a"))
}

func TestFileLines(t *testing.T) {
	messages := []sdktest.Message{
		{Body: "{\r\n \"n\": 9007199254740993}", Type: sdk.JSON, Topic: "a/b", Properties: object{"k": "v\n"}, Headers: object{sdk.MessageKey: "1"}},
		{Body: "a\nb", Type: sdk.String, Headers: object{sdk.MessageKey: "2"}},
		{Body: "\xff", Headers: object{sdk.MessageKey: "3"}},
	}
	for bodyOnly, want := range map[bool]string{
		true: `{"n":9007199254740993}` + "\n" + `"a\nb"` + "\n" + `"/w=="` + "\n",
		false: `{"version":1,"messageKey":"1","topic":"a/b","type":"JSON","properties":{"k":"v\n"},"fields":{},"body":{"n":9007199254740993}}
{"version":1,"messageKey":"2","type":"STRING","properties":{},"fields":{},"body":"a\nb"}
{"version":1,"messageKey":"3","type":"BINARY","properties":{},"fields":{},"bodyBase64":"/w=="}
`} {
		path := filepath.Join(t.TempDir(), "new", "dir", "out.jsonl")
		sink := use(t, "$File", object{"path": path, "bodyOnly": bodyOnly})
		if _, err := os.Stat(filepath.Dir(path)); err == nil {
			t.Error("configuring created the directory")
		}
		writeAll(t, sink, messages...)
		wantError(t, sink, sdktest.JSON("{\n"), bad, "not valid JSON")
		if got := regexp.MustCompile(`"time":"[-\d]+T[.:\d]+Z",`).ReplaceAllString(content(t, path), ""); got != want {
			t.Errorf("got %s", got)
		}
	}
}

func TestFileRotatesUnderSeveralWriters(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	const writers, each = 3, 40
	var group sync.WaitGroup
	for w := range writers {
		sink := use(t, "$File", object{"path": filepath.Join(dir, "out.jsonl"), "bodyOnly": true, "maxBytes": 100})
		group.Go(func() {
			for n := 0; n < each; n += 2 {
				writeAll(t, sink, sdktest.JSON(fmt.Sprintf("[%d,%d]", w, n)), sdktest.JSON(fmt.Sprintf("[%d,%d]", w, n+1)))
			}
		})
	}
	group.Wait()
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	check(t, err)
	var next [writers]int
	for _, file := range files {
		text := content(t, file)
		if len(text) > 100 || !regexp.MustCompile(`/out(-\d{8}T\d{6}\.\d{9}Z)?\.jsonl$`).MatchString(file) {
			t.Errorf("%s has %d bytes", file, len(text))
		}
		for line := range strings.Lines(text) {
			var got [2]int
			if check(t, json.Unmarshal([]byte(line), &got)); got[1] != next[got[0]] {
				t.Fatalf("got %v, want number %d", got, next[got[0]])
			}
			next[got[0]]++
		}
	}
	if next != [writers]int{each, each, each} {
		t.Errorf("lines by writer: %v", next)
	}
}

func TestFileRepairsItsLastLine(t *testing.T) {
	for before, want := range map[string]string{
		"{}\n{\"a\":\"" + strings.Repeat("x", 9000): "{}\n[]\n",
		"{\"a":  "[]\n",
		"1\n23": "1\n[]\n",
		"{}":    "{}\n[]\n",
		"{}\n":  "{}\n[]\n",
	} {
		path := filepath.Join(t.TempDir(), "out")
		check(t, os.WriteFile(path, []byte(before), 0o600))
		writeAll(t, use(t, "$File", object{"path": path, "bodyOnly": true}), sdktest.JSON("[]"))
		if got := content(t, path); got != want {
			t.Errorf("%.20q became %.40q", before, got)
		}
	}
}

// The process's limit on file sizes stands in for a full disk: the write stops part way.
func TestFileWaitsOutAFullDisk(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	sink := use(t, "$File", object{"path": path, "bodyOnly": true, "maxBytes": 1 << 30})
	writeAll(t, sink, sdktest.JSON("{}"))
	var before syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: before.Max}))
	large := strings.Repeat("x", 2<<20)
	wantError(t, sink, sdktest.Text(large), passing, "too large")
	check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before))
	writeAll(t, sink, sdktest.Text(large))
	if got := content(t, path); got != "{}\n\""+large+"\"\n" {
		t.Errorf("the file has %d bytes", len(got))
	}
}

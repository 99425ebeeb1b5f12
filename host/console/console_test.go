package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func request(method, path, etag string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	r.Header.Set("If-None-Match", etag)
	Handler().ServeHTTP(w, r)
	return w
}

func TestEveryFileHasATypeAndThePolicy(t *testing.T) {
	err := fs.WalkDir(files, "static", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		w := request("GET", strings.TrimPrefix(name, "static"), "")
		if h := w.Header(); w.Code != http.StatusOK || h.Get("Content-Type") == "" || h.Get("Content-Security-Policy") != policy {
			t.Errorf("%s: %d %v", name, w.Code, h)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnswers(t *testing.T) {
	etag := request("GET", "/", "").Header().Get("ETag")
	for _, c := range []struct {
		method, path, etag string
		want               int
	}{
		{"GET", "/", "", http.StatusOK},
		{"GET", "/", etag, http.StatusNotModified},
		{"GET", "/js/main.js", etag, http.StatusOK},
		{"GET", "/js/", "", http.StatusNotFound},
		{"GET", "/console.go", "", http.StatusNotFound},
		{"POST", "/", "", http.StatusMethodNotAllowed},
	} {
		if got := request(c.method, c.path, c.etag).Code; got != c.want {
			t.Errorf("%+v: %d", c, got)
		}
	}
}

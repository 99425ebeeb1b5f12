package api

import (
	"cmp"
	"context"
	_ "embed"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice-gateway/sluice/host/topic"
)

//go:embed openapi.json
var openAPI []byte

// call is a request that the guard has let in.
type call struct {
	*http.Request
	w http.ResponseWriter
	// scope confines a subscriber. It is empty for the admin.
	scope topic.Scope
}

// route is one method on one path. A handler returns an error only while it has written nothing.
type route struct {
	method, path string
	audience     audience
	// lasting routes run for as long as their client stays.
	lasting bool
	handle  func(call) error
}

func (s *Server) routes() []route {
	const (
		v1      = "/api/v1"
		one     = v1 + "/services/{name}"
		brief   = false
		lasting = true
	)
	return []route{
		{"GET", "/healthz", probes, brief, s.health},
		{"GET", "/readyz", probes, brief, s.readiness},
		{"GET", "/metrics", scrapers, brief, s.metrics()},
		{"GET", v1 + "/openapi.json", admin, brief, func(c call) error { return c.raw(http.StatusOK, openAPI) }},
		{"GET", v1 + "/hosts", admin, brief, s.hosts},
		{"GET", v1 + "/connections", admin, brief, s.connections},
		{"GET", v1 + "/plugins", admin, brief, s.plugins},
		{"GET", v1 + "/backup", admin, lasting, s.backup},
		{"GET", v1 + "/services", admin, brief, s.listServices},
		{"GET", one, admin, brief, s.getService},
		{"PUT", one, admin, brief, s.putService},
		{"DELETE", one, admin, brief, s.removeService},
		{"POST", one + "/pause", admin, brief, s.pause},
		{"POST", one + "/resume", admin, brief, s.resume},
		{"POST", one + "/restart", admin, brief, s.restart},
		{"POST", one + "/operations/{op}", clients, lasting, s.operate},
		{"GET", one + "/tap", admin, lasting, s.tap},
		{"GET", one + "/archive", admin, lasting, s.findInArchive},
		{"GET", one + "/dead-letters", admin, lasting, s.listDeadLetters},
		{"GET", one + "/dead-letters/{id}", admin, lasting, s.showDeadLetter},
		{"POST", one + "/dead-letters/resend", admin, lasting, s.resendDeadLetters},
		{"POST", one + "/dead-letters/delete", admin, lasting, s.deleteDeadLetters},
		{"PUT", v1 + "/shared-configs/{name}", admin, brief, s.putShared},
		{"DELETE", v1 + "/shared-configs/{name}", admin, brief, s.removeShared},
		{"GET", v1 + "/topics", subscribers, brief, s.listTopics},
		{"DELETE", v1 + "/topics", admin, lasting, s.removeTopics},
		{"GET", v1 + "/history", subscribers, brief, s.history},
		{"GET", v1 + "/subscribe", subscribers, lasting, s.subscribe},
	}
}

// handler picks the method itself, because ServeMux answers a wrong one in plain text.
func (s *Server) handler() http.Handler {
	paths := map[string]map[string]route{}
	for _, r := range s.routes() {
		if paths[r.path] == nil {
			paths[r.path] = map[string]route{}
		}
		paths[r.path][r.method] = r
		if r.method == http.MethodGet && !r.lasting {
			paths[r.path][http.MethodHead] = r
		}
	}
	mux := http.NewServeMux()
	for path, methods := range paths {
		mux.Handle(path, s.answer(func(c call) error { return s.dispatch(c, methods) }))
	}
	unknown := s.answer(func(c call) error {
		return refuse(http.StatusNotFound, "there is no route %s; /api/v1/openapi.json lists them", c.URL.EscapedPath())
	})
	mux.Handle("/api/", unknown)
	mux.Handle("/", cmp.Or(s.Console, unknown))
	return limitStalls(mux, s.timing.stall)
}

func (s *Server) answer(handle func(call) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		c := call{Request: r, w: w}
		if err := handle(c); err != nil {
			s.fail(c, err)
		}
	})
}

func (s *Server) dispatch(c call, methods map[string]route) error {
	if methods[http.MethodGet].audience == subscribers {
		shared := s.guard.share(c)
		if c.Method == http.MethodOptions {
			return preflight(c, shared)
		}
	}
	r, ok := methods[c.Method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		c.w.Header().Set("Allow", allowed)
		return refuse(http.StatusMethodNotAllowed, "this route takes %s", allowed)
	}
	var err error
	if c.scope, err = s.guard.admit(c.Request, r.audience); err != nil {
		return err
	}
	// URL.Query drops what it cannot read, and a dropped selector or filter would mean everything.
	if _, err := url.ParseQuery(c.URL.RawQuery); err != nil {
		return refuse(http.StatusBadRequest, "the query must be percent-encoded: %w", err)
	}
	if !r.lasting {
		ctx, cancel := context.WithTimeout(c.Context(), s.timing.call)
		defer cancel()
		c.Request = c.WithContext(ctx)
	}
	return r.handle(c)
}

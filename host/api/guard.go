package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/topic"
)

// audience says who may call a route, besides the admin.
type audience int

const (
	admin       audience = iota // nobody else
	clients                     // a client token that names the service
	subscribers                 // a subscriber entry, within its selector
	scrapers                    // anyone, but for a page that reaches loopback by DNS rebinding
	probes                      // anyone
)

// digest stands in for a token, so that the time a comparison takes tells nothing, not even the length.
type digest [sha256.Size]byte

func digestOf(token string) digest { return sha256.Sum256([]byte(token)) }

func (d digest) is(other digest) bool { return subtle.ConstantTimeCompare(d[:], other[:]) == 1 }

// grant is an entry of the configuration with its token's digest.
type grant[T any] struct {
	token digest
	entry T
}

func granted[T any](grants []grant[T], token digest) []T {
	var entries []T
	for _, g := range grants {
		if g.token.is(token) {
			entries = append(entries, g.entry)
		}
	}
	return entries
}

// guard decides who may do what. An anonymous subscriber entry is the grant of the empty token.
type guard struct {
	admin       digest
	clients     []grant[config.Client]
	subscribers []grant[config.Subscriber]
	listenName  string
	loopback    bool
}

func newGuard(adminToken string, h config.Host, loopback bool) *guard {
	g := &guard{admin: digestOf(adminToken), listenName: hostName(h.Listen), loopback: loopback}
	for _, c := range h.Clients {
		if c.Token != "" {
			g.clients = append(g.clients, grant[config.Client]{digestOf(c.Token), c})
		}
	}
	for _, s := range h.Subscribers {
		g.subscribers = append(g.subscribers, grant[config.Subscriber]{digestOf(s.Token), s})
	}
	return g
}

// admit gives the topics that the caller is confined to, or the refusal.
func (g *guard) admit(r *http.Request, a audience) (topic.Scope, error) {
	if a == scrapers && g.loopback && !g.addressedDirectly(r) {
		return nil, refuse(http.StatusForbidden, "on loopback, ask for metrics by IP address or as localhost")
	}
	if a == scrapers || a == probes {
		return nil, nil
	}
	text, inHeader := bearer(r)
	if !inHeader {
		text = r.URL.Query().Get("token")
	}
	token := digestOf(text)
	isAdmin := inHeader && g.admin.is(token)
	asClient, asSubscriber := granted(g.clients, token), granted(g.subscribers, token)
	if !inHeader {
		asClient = nil
	}
	namesService := func(c config.Client) bool { return slices.Contains(c.Services, r.PathValue("name")) }

	switch {
	case isAdmin || a == clients && slices.ContainsFunc(asClient, namesService):
		if foreignOrigin(r) != "" {
			return nil, refuse(http.StatusForbidden, "a page from another origin can use only a subscriber token")
		}
		return nil, nil
	case a == subscribers && len(asSubscriber) > 0:
		return g.admitSubscriber(r, asSubscriber)
	case text == "":
		return nil, refuse(http.StatusUnauthorized, "this call needs the header Authorization: Bearer TOKEN")
	case len(asClient) > 0:
		return nil, refuse(http.StatusForbidden, "a client token can only call the operations of the services in its host.clients entry")
	case len(asSubscriber) > 0:
		return nil, refuse(http.StatusForbidden, "a subscriber token can only read topics")
	case !inHeader:
		return nil, refuse(http.StatusUnauthorized, "?token= takes only a subscriber token; others go in the Authorization header")
	}
	return nil, refuse(http.StatusUnauthorized, "the token is not known; the admin token is SLUICE_TOKEN, or else the file `token` in the host's data directory")
}

func bearer(r *http.Request) (string, bool) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.TrimSpace(token), strings.EqualFold(scheme, "Bearer")
}

// admitSubscriber uses the first of a token's entries that accepts where the request comes from.
func (g *guard) admitSubscriber(r *http.Request, entries []config.Subscriber) (topic.Scope, error) {
	foreign := foreignOrigin(r)
	for _, e := range entries {
		var ok bool
		if foreign != "" {
			ok = allowsOrigin(e, foreign)
		} else {
			// A page whose own name has been pointed at this machine passes for one of ours. It cannot know a
			// token, but an anonymous entry needs none, so there the name must be one that we expect.
			ok = e.Token != "" || g.addressedDirectly(r) || allowsName(e, hostName(r.Host))
		}
		if ok {
			return topic.Scope{e.Selector}, nil
		}
	}
	if foreign != "" {
		return nil, refuse(http.StatusForbidden, "the origin %q is not in this subscriber's allowedOrigins", foreign)
	}
	return nil, refuse(http.StatusForbidden, "anonymous subscribers cannot use the name %q; add an origin with that name to allowedOrigins", r.Host)
}

// addressedDirectly tells that the request's Host is not a name that a stranger could have pointed here. Under TLS
// the browser has checked the name against our certificate.
func (g *guard) addressedDirectly(r *http.Request) bool {
	name := hostName(r.Host)
	return r.TLS != nil || name == "localhost" || name == g.listenName || net.ParseIP(name) != nil
}

// foreignOrigin gives the origin of the page that made the request, or "" if that is our own page or no page.
func foreignOrigin(r *http.Request) string {
	origin := r.Header.Get("Origin")
	// The browser's own word holds behind a proxy that rewrites Host.
	if r.Header.Get("Sec-Fetch-Site") == "same-origin" {
		return ""
	}
	if u, err := url.Parse(origin); err == nil && strings.EqualFold(u.Host, r.Host) {
		return ""
	}
	return origin
}

func hostName(hostPort string) string {
	return strings.ToLower((&url.URL{Host: hostPort}).Hostname())
}

func allowsOrigin(e config.Subscriber, origin string) bool {
	return slices.Contains(e.AllowedOrigins, "*") || slices.Contains(e.AllowedOrigins, origin)
}

func allowsName(e config.Subscriber, name string) bool {
	return slices.ContainsFunc(e.AllowedOrigins, func(allowed string) bool {
		u, err := url.Parse(allowed)
		return allowed == "*" || err == nil && hostName(u.Host) == name
	})
}

// share lets a page read the answer if any subscriber entry allows its origin. A preflight carries no token, so
// whether it is the right entry is left to admit, whose refusal the page can then read.
func (g *guard) share(c call) bool {
	c.w.Header().Set("Vary", "Origin")
	origin := c.Header.Get("Origin")
	allowed := origin != "" && slices.ContainsFunc(g.subscribers, func(s grant[config.Subscriber]) bool {
		return allowsOrigin(s.entry, origin)
	})
	if allowed {
		c.w.Header().Set("Access-Control-Allow-Origin", origin)
	}
	return allowed
}

func preflight(c call, shared bool) error {
	if !shared {
		return refuse(http.StatusForbidden, "the origin %q is in no subscriber's allowedOrigins", c.Header.Get("Origin"))
	}
	h := c.w.Header()
	h.Set("Access-Control-Allow-Methods", http.MethodGet)
	h.Set("Access-Control-Allow-Headers", "Authorization, Last-Event-ID, Cache-Control")
	h.Set("Access-Control-Max-Age", "600")
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

package api

import (
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/store"
)

type description struct {
	Paths      map[string]map[string]struct{ Security []map[string][]string }
	Components map[string]map[string]struct{ Properties map[string]json.RawMessage }
}

func TestOpenAPIHasExactlyTheRoutes(t *testing.T) {
	t.Parallel()
	f := start(t, nil)
	var d description
	if err := json.Unmarshal([]byte(f.expect(200, "GET /api/v1/openapi.json", f.admin, "")), &d); err != nil {
		t.Fatal(err)
	}
	schemes := map[audience]string{admin: "admin", clients: "admin client", subscribers: "admin subscriber subscriberInQuery"}
	served, described := map[string]string{}, map[string]string{}
	for _, r := range f.routes() {
		served[r.method+" "+r.path] = schemes[r.audience]
	}
	for path, methods := range d.Paths {
		for method, operation := range methods {
			var names []string
			for _, alternative := range operation.Security {
				names = slices.AppendSeq(names, maps.Keys(alternative))
			}
			described[strings.ToUpper(method)+" "+path] = strings.Join(names, " ")
		}
	}
	if !maps.Equal(served, described) {
		t.Errorf("served:\n%v\ndescribed:\n%v", served, described)
	}
}

func TestOpenAPIHasExactlyTheFields(t *testing.T) {
	t.Parallel()
	var d description
	if err := json.Unmarshal(openAPI, &d); err != nil {
		t.Fatal(err)
	}
	for _, ref := range regexp.MustCompile(`"#/components/(\w+)/(\w+)"`).FindAllStringSubmatch(string(openAPI), -1) {
		if _, ok := d.Components[ref[1]][ref[2]]; !ok {
			t.Errorf("%s refers to nothing", ref[0])
		}
	}
	for name, value := range map[string]any{
		"Service": Service{}, "Held": Held{}, "Host": store.Host{}, "Connection": broker.Status{}, "Plugin": plugin.Binary{},
		"Component": plugin.Component{}, "Message": Message{}, "Sample": Sample{}, "DeadLetter": DeadLetter{},
		"Choice": Choice{}, "Progress": Progress{},
	} {
		var sent []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
				sent = append(sent, key)
			}
		}
		slices.Sort(sent)
		if described := slices.Sorted(maps.Keys(d.Components["schemas"][name].Properties)); !slices.Equal(sent, described) {
			t.Errorf("%s has %v, but is described with %v", name, sent, described)
		}
	}
}

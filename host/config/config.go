// Package config loads, expands and validates Sluice's configuration.
//
// A JSON or YAML document is parsed into nodes that remember their place. One walk, steered by a JSON Schema, turns
// nodes into values. The schema is reflected from the structs here for the host's keys, and comes from the plugin for a
// component's parameters. Nothing stops at a fault, so an operator sees them all at once.
package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Config is a configuration file.
type Config struct {
	// ID names the gateway.
	ID string
	// Static forbids changes through the API.
	Static   bool
	Host     Host
	Shared   []*Shared
	Services []*Service
	// Secrets are those of the whole file, but for the ones that Component.Parameters finds.
	Secrets []string

	path, dir string
	text      []byte
	diffusion diffusion
}

type fileKeys struct {
	ID     string `json:"id" jsonschema:"default=sluice,minLength=1,format=public"`
	Global struct {
		Framework struct {
			Mode           string  `json:"mode" jsonschema:"enum=DYNAMIC,enum=STATIC,default=DYNAMIC"`
			ThreadPoolSize skipped `json:"threadPoolSize"`
			Metrics        skipped `json:"metrics"`
		} `json:"framework"`
		Application skipped `json:"application"`
	} `json:"global"`
	Host          hostKeys       `json:"host"`
	Diffusion     *diffusionKeys `json:"diffusion"`
	SharedConfigs []skipped      `json:"sharedConfigs"`
	Services      []skipped      `json:"services"`

	Schema             skipped `json:"$schema"`
	Description        skipped `json:"description"`
	FrameworkVersion   skipped `json:"framework-version"`
	ApplicationVersion skipped `json:"application-version"`
}

// Load reads a configuration file. With faults, the Config is as complete as it can be, so that the components'
// parameters can be checked in the same go; it is nil only if the file is unreadable. References inside parameters are
// judged by Component.Parameters.
func Load(path string) (*Config, Faults) {
	data, err := readFile(path)
	var dir string
	if err == nil {
		dir, err = filepath.Abs(filepath.Dir(path))
	}
	if err != nil {
		return nil, Faults{{path, "cannot read the file: " + err.Error(), "check the path and its permissions"}}
	}
	return load(data, &origin{name: path, dir: dir})
}

// Default gives the configuration of a host that has no file.
func Default() *Config {
	c, _ := load([]byte("{}"), &origin{})
	return c
}

func load(data []byte, from *origin) (*Config, Faults) {
	r := newReader()
	root := r.parse(data, from)
	if root == nil {
		return nil, r.faults()
	}
	services := root.get("services").elements()
	if isService(root) {
		services, root = []*node{root}, &node{shape: object, origin: from}
	}
	keys := section[fileKeys](r, root)
	c := &Config{
		ID:        keys.ID,
		Static:    keys.Global.Framework.Mode == "STATIC",
		Host:      r.host(root.objectAt("host"), keys.Host),
		path:      from.name,
		dir:       from.dir,
		text:      data,
		diffusion: r.diffusion(root.objectAt("diffusion"), keys.Diffusion),
	}
	from.shared = c.addShared(r, root.get("sharedConfigs").elements())
	c.addServices(r, services)
	c.Secrets = distinct(r.secrets)
	return c, r.faults()
}

// isService tells a bare service object from a whole configuration.
func isService(root *node) bool {
	has := func(key string) bool { return root.fields[key] != nil }
	return !has("services") && (has("serviceName") || has("serviceType"))
}

// addShared gives the names that services may use.
func (c *Config) addShared(r *reader, entries []*node) map[string]*node {
	first := map[string]*node{}
	for _, entry := range entries {
		if shared := r.shared(entry); r.claim(first, shared.Name, entry.near("sharedConfigName")) {
			c.Shared = append(c.Shared, shared)
		}
	}
	return first
}

func (c *Config) addServices(r *reader, entries []*node) {
	first, archives := map[string]*node{}, map[string]*node{}
	for _, entry := range entries {
		s := r.service(entry, c)
		if name := entry.near("serviceName"); r.claim(first, s.Name, name) && s.ArchiveDir != "" {
			// Some file systems ignore letter case.
			r.claim(archives, strings.ToLower(filepath.Join(s.ArchiveDir, s.Name)), name)
		}
		if s.Type.Name != "" {
			c.Services = append(c.Services, s)
		}
	}
}

// claim says whether name is the first of its kind.
func (r *reader) claim(first map[string]*node, name string, at *node) bool {
	if name == "" {
		return false
	}
	if other := first[name]; other != nil {
		r.fault(at, fmt.Sprintf("the name is already used on line %d", other.line), "give each a name of its own")
		return false
	}
	first[name] = at
	return true
}

// ParseService reads a service that came through the API, within what Host.API allows. The caller checks that its
// shared configuration exists. The service is nil only if the document is unreadable.
func (c *Config) ParseService(document []byte) (*Service, Faults) {
	return parseAdded(c, document, func(r *reader, root *node) *Service { return r.service(root, c) })
}

// ParseShared is ParseService for a shared configuration.
func (c *Config) ParseShared(document []byte) (*Shared, Faults) {
	return parseAdded(c, document, (*reader).shared)
}

func parseAdded[T any](c *Config, document []byte, read func(*reader, *node) *T) (added *T, _ Faults) {
	r := newReader()
	if root := r.parse(document, &origin{dir: c.dir, api: new(c.Host.API)}); root != nil {
		added = read(r, root)
	}
	return added, r.faults()
}

// HasShared tells whether the file has a shared configuration of that name.
func (c *Config) HasShared(name string) bool {
	return slices.ContainsFunc(c.Shared, func(shared *Shared) bool { return shared.Name == name })
}

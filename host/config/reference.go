package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"
)

// expansion is a scalar with its references filled in.
type expansion struct {
	text string
	// values are what the references gave.
	values          []string
	problem, remedy string
}

var (
	wholeReference = regexp.MustCompile(`^\$[A-Za-z_]\w*$`)
	// Any other ${name} is a template's placeholder, and passes through.
	innerReference = regexp.MustCompile(`\$\{(env|file):([^}]*)(\}?)`)
)

// expand makes one pass over the text as written, so what a reference gives is never expanded in turn.
func (n *node) expand() *expansion {
	if n.expansion != nil {
		return n.expansion
	}
	e := &expansion{}
	n.expansion = e
	if wholeReference.MatchString(n.text) {
		e.text = e.lookup(n.origin, "env", n.text[1:])
		if e.problem != "" {
			e.remedy += "; for a literal $ at the start, write $$"
		}
		return e
	}
	rest, escaped := strings.CutPrefix(n.text, "$$")
	if escaped {
		e.text = "$"
	}
	size := 0
	e.text += innerReference.ReplaceAllStringFunc(rest, func(reference string) string {
		parts := innerReference.FindStringSubmatch(reference)
		if parts[2] == "" || parts[3] == "" {
			return e.fail("a reference is unfinished", "write ${env:NAME} or ${file:PATH}")
		}
		if size > maxFileBytes {
			return e.fail(fmt.Sprintf("its references give more than %d MiB", maxFileBytes>>20), "refer to less")
		}
		value := e.lookup(n.origin, parts[1], parts[2])
		size += len(value)
		return value
	})
	return e
}

func (e *expansion) lookup(from *origin, source, name string) string {
	if from.api != nil && !from.api.AllowSecretReferences {
		return e.fail("what is added through the API may not refer to the host's environment or files",
			"set host.api.allowSecretReferences in the configuration file")
	}
	var value string
	if source == "env" {
		var set bool
		if value, set = os.LookupEnv(name); !set {
			return e.fail(fmt.Sprintf("the environment variable %q is not set", name), "set it for the sluice process")
		}
	} else {
		data, err := readText(from.resolve(name))
		if err != nil {
			return e.fail(fmt.Sprintf("cannot read %q: %v", name, err), checkPath)
		}
		value = strings.TrimRight(string(data), "\r\n")
	}
	if !utf8.ValidString(value) {
		return e.fail(fmt.Sprintf("%q does not hold UTF-8 text", name), "store the value as UTF-8")
	}
	e.values = append(e.values, value)
	return value
}

func (e *expansion) fail(problem, remedy string) string {
	if e.problem != "" && e.problem != problem && len(e.problem) < 500 {
		problem = e.problem + ", and " + problem
	}
	e.problem, e.remedy = problem, remedy
	return ""
}

const checkPath = "check the path and its permissions; a relative path starts at the configuration file's directory"

func (o *origin) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(o.dir, path)
}

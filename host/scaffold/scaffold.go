// Package scaffold writes the project that `sluice new` starts a plugin author with.
//
// Sluice's module is not published, so a project gets its own copy of the SDK, or a reference to a checkout.
package scaffold

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

const (
	module       = "github.com/sluice-gateway/sluice"
	binaryPrefix = "sluice-plugin-"
	// sdkDir is where a project keeps its copy of the SDK.
	sdkDir = "third_party/sluice"
)

var (
	//go:embed templates
	templates embed.FS
	// sdkMod and sdkSum are the go.mod and go.sum of a module that holds only sdk and proto/pb. When the SDK's imports
	// change, run `go mod tidy` in a new project's third_party/sluice, and copy the two files back.
	//
	//go:embed sdk.mod
	sdkMod []byte
	//go:embed sdk.sum
	sdkSum []byte

	notInName  = regexp.MustCompile(`[^A-Za-z0-9_]+`)
	moduleLine = regexp.MustCompile(`(?m)^module ` + regexp.QuoteMeta(module) + `\n`)
	// A requirement without a comment is a direct one of the SDK, and so an indirect one of the project.
	directRequirement = regexp.MustCompile(`(?m)^(\t\S+ v\S+)$`)
)

// project is what the templates are filled with.
type project struct {
	Kind, Name, Binary string
	// SDK is the path in the replace directive.
	SDK string
}

// New writes a project into dir, which must be new or empty. Its component is named after dir, and `go build` makes
// sluice-plugin-NAME of it. sdkPath, unless empty, is a checkout of Sluice to use in place of a copy of the SDK.
func New(kind pb.Kind, dir, sdkPath string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty; name a new directory", dir)
	}
	name := strings.Trim(notInName.ReplaceAllString(strings.TrimPrefix(filepath.Base(dir), binaryPrefix), "-"), "-")
	if name == "" {
		return fmt.Errorf("the plugin is named after its directory, so %q needs a Latin letter or a digit", filepath.Base(dir))
	}
	p := project{Kind: kind.Name(), Name: name, Binary: binaryPrefix + name, SDK: "./" + sdkDir}
	files := map[string][]byte{}
	mod, sum := sdkMod, sdkSum
	if sdkPath == "" {
		err = addSDK(files)
	} else if p.SDK, err = filepath.Abs(sdkPath); err == nil {
		mod, sum, err = readCheckout(p.SDK)
	}
	if err != nil {
		return err
	}
	files["go.mod"], files["go.sum"] = p.goMod(mod), sum
	if err := p.render(files); err != nil {
		return err
	}
	return write(dir, files)
}

func readCheckout(dir string) (mod, sum []byte, err error) {
	mod, modErr := os.ReadFile(filepath.Join(dir, "go.mod"))
	sum, sumErr := os.ReadFile(filepath.Join(dir, "go.sum"))
	if modErr != nil || sumErr != nil || !moduleLine.Match(mod) {
		return nil, nil, fmt.Errorf("%s is not the top of a checkout of Sluice; name the directory that holds its go.mod and go.sum", dir)
	}
	return mod, sum, nil
}

// goMod repeats the SDK's requirements, as Go wants of a main module, so that no `go mod tidy` is needed.
func (p project) goMod(ofSDK []byte) []byte {
	requirements := directRequirement.ReplaceAll(moduleLine.ReplaceAll(ofSDK, nil), []byte("$1 // indirect"))
	return fmt.Appendf(nil, "module %s\n%s\nrequire %s v0.0.0\n\nreplace %[3]s => %q\n", p.Binary, requirements, module, p.SDK)
}

func addSDK(files map[string][]byte) error {
	files[sdkDir+"/go.mod"], files[sdkDir+"/go.sum"] = sdkMod, sdkSum
	var errs error
	for dir, source := range map[string]embed.FS{"sdk": sdk.Files, "proto/pb": pb.Files} {
		errs = errors.Join(errs, fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || name == "embed.go" || strings.HasSuffix(name, "_test.go") {
				return err
			}
			files[path.Join(sdkDir, dir, name)], err = source.ReadFile(name)
			return err
		}))
	}
	return errs
}

func (p project) render(files map[string][]byte) error {
	parsed, err := template.ParseFS(templates, "templates/*.tmpl", "templates/"+p.Kind+"/*.tmpl")
	if err != nil {
		return fmt.Errorf("there is no project for the kind %q; choose converter, sink or service", p.Kind)
	}
	for _, name := range []string{"README.md", "main.go", "main_test.go"} {
		var text bytes.Buffer
		if err := parsed.ExecuteTemplate(&text, name+".tmpl", p); err != nil {
			return err
		}
		files[name] = text.Bytes()
	}
	files[".gitignore"] = []byte("/" + p.Binary + "\n/dist/\n")
	return nil
}

func write(dir string, files map[string][]byte) error {
	for name, content := range files {
		target := filepath.Join(dir, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(target, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

package plugin

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// program is one version of a plugin, kept so that it can be started again whatever becomes of its file.
//
// Copies lie in DATA/plugins/HASH-OF-PATH/STAMP/. A link named "serving" beside them marks the one that has worked.
type program struct {
	path string
	file file
	// copy is the private copy, or empty if the program can only run in place.
	copy        string
	description *pb.Description // set by the first launch
}

const servingLink = "serving"

func (p *program) components() []*pb.Component {
	if p == nil {
		return nil
	}
	return p.description.Components
}

func (p *program) component(kind pb.Kind, name string) *pb.Component {
	return findComponent(p.components(), kind, name)
}

func findComponent(components []*pb.Component, kind pb.Kind, name string) *pb.Component {
	for _, c := range components {
		if c.Kind == kind && c.Name == name {
			return c
		}
	}
	return nil
}

func checkDescription(d *pb.Description) error {
	for i, c := range d.Components {
		switch {
		case c.Name == "" || c.Kind < pb.Kind_KIND_CONVERTER || c.Kind > pb.Kind_KIND_SERVICE:
			return fmt.Errorf("its component %d lacks a name or a kind", i+1)
		case c.Schema != "" && !json.Valid([]byte(c.Schema)):
			return fmt.Errorf("the schema of its %s %q is not JSON", c.Kind.Name(), c.Name)
		case findComponent(d.Components[:i], c.Kind, c.Name) != nil:
			return fmt.Errorf("it declares the %s %q twice", c.Kind.Name(), c.Name)
		}
	}
	return nil
}

// executable gives the file to start. A script runs in place for as long as it is unchanged, because it finds its
// modules from where it lies. After that its copy runs, among links to the files that lie beside the original.
func (p *program) executable() string {
	if p.copy == "" {
		return p.path
	}
	if !isScript(p.copy) {
		return p.copy
	}
	if now, err := inspect(p.path); err == nil && now == p.file {
		return p.path
	}
	home := filepath.Dir(p.file.target)
	entries, _ := os.ReadDir(home) // the script will say what it misses
	for _, entry := range entries {
		_ = os.Symlink(filepath.Join(home, entry.Name()), filepath.Join(filepath.Dir(p.copy), entry.Name())) // or it exists
	}
	return p.copy
}

func isScript(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var start [2]byte
	_, err = io.ReadFull(f, start[:])
	return err == nil && string(start[:]) == "#!"
}

func (r *Registry) copiesOf(path string) string {
	hash := sha256.Sum256([]byte(path))
	return filepath.Join(r.options.DataDir, "plugins", fmt.Sprintf("%x", hash[:8]))
}

// keep makes the private copy in dir, unless an earlier run of the host has.
func (p *program) keep(dir string) error {
	path, err := filepath.Abs(filepath.Join(dir, p.file.stamp, filepath.Base(p.file.target)))
	if err != nil {
		return err
	}
	if info, err := os.Stat(path); err != nil || info.Size() != p.file.size {
		if err := copyFile(p.file.target, path); err != nil {
			return errors.Join(err, os.RemoveAll(filepath.Dir(path)))
		}
	}
	if err := unix.Access(path, unix.X_OK); err != nil {
		return errors.Join(fmt.Errorf("the data directory lets no program run: %w", err), os.RemoveAll(filepath.Dir(path)))
	}
	p.copy = path
	return nil
}

func copyFile(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	// A child forked meanwhile would hold the copy open for writing, and it could not be run ("text file busy").
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// discard removes the copy of a program that has been refused.
func (p *program) discard() {
	if p.copy != "" {
		_ = os.RemoveAll(filepath.Dir(p.copy)) // else the next promote does
	}
}

// promote marks the copy as the one that works, and removes the others.
func (p *program) promote() error {
	if p.copy == "" {
		return nil
	}
	dir, version := filepath.Split(filepath.Dir(p.copy))
	removeAllBut(dir, version)
	return os.Symlink(filepath.Join(version, filepath.Base(p.copy)), filepath.Join(dir, servingLink))
}

// promoted gives the program that an earlier run of the host promoted, if it is not the file as it is now.
func promoted(dir, path string, now file) *program {
	link, err := os.Readlink(filepath.Join(dir, servingLink))
	if err != nil || filepath.Dir(link) == now.stamp {
		return nil
	}
	kept, err := filepath.Abs(filepath.Join(dir, link))
	if err != nil {
		return nil
	}
	return &program{path: path, file: file{target: now.target, stamp: filepath.Dir(link)}, copy: kept}
}

// pruneCopies removes the copies of plugins that are no longer there.
func (r *Registry) pruneCopies() {
	var names []string
	for _, b := range r.all() {
		names = append(names, filepath.Base(r.copiesOf(b.path)))
	}
	removeAllBut(filepath.Dir(r.copiesOf("")), names...)
}

// removeAllBut tidies up. What it fails to remove costs only space.
func removeAllBut(dir string, names ...string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !slices.Contains(names, entry.Name()) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}

package main

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const maxFileName = 120

var unsafeInName = regexp.MustCompile(`^[.-]|[^A-Za-z0-9._-]`)

func makeFolder(folder string) error {
	if info, err := os.Stat(folder); err == nil && info.IsDir() {
		return nil
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(filepath.Clean(folder)))
}

// saveFile writes and syncs a new file. An id is its sender's text and need not be unique, so it is made harmless,
// and no file is ever replaced.
func saveFile(folder, id string, body []byte) (string, error) {
	name := unsafeInName.ReplaceAllString(id, "_")
	if name = name[:min(len(name), maxFileName)]; name == "" {
		name = "document"
	}
	create := func(name string) (*os.File, error) {
		return os.OpenFile(filepath.Join(folder, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	}
	file, err := create(name)
	if errors.Is(err, os.ErrExist) {
		file, err = create(name + "-" + strings.ToLower(rand.Text()[:12]))
	}
	if err != nil {
		return "", err
	}
	_, err = file.Write(body)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}

func syncFolder(folder string) error {
	dir, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

package api

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// How the CLI finds a host: two files in the data directory, and the variable that overrides the first.
const (
	TokenFile = "token"
	URLFile   = "url"
	TokenEnv  = "SLUICE_TOKEN"
)

// ReadNote gives the content of TokenFile or URLFile, or "" if the file is not there.
func ReadNote(dataDir, name string) (string, error) {
	text, err := os.ReadFile(filepath.Join(dataDir, name))
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(text)), err
}

// LocalURL is where a client on the same machine reaches a host that listens on this address.
func LocalURL(address string, secure bool) string {
	name, port, _ := net.SplitHostPort(address)
	if name == "" || net.ParseIP(name).IsUnspecified() {
		name = "127.0.0.1"
	}
	scheme := "http://"
	if secure {
		scheme = "https://"
	}
	return scheme + net.JoinHostPort(name, port)
}

func adminToken(dataDir string) (string, error) {
	if token := strings.TrimSpace(os.Getenv(TokenEnv)); token != "" {
		return token, nil
	}
	token, err := ReadNote(dataDir, TokenFile)
	if err != nil {
		return "", fmt.Errorf("reading the admin token: %w", err)
	}
	if token != "" {
		return token, nil
	}
	token = rand.Text()
	return token, writePrivate(filepath.Join(dataDir, TokenFile), token)
}

// writePrivate replaces a file in one step, so that no reader sees half of it. Only its owner can read it.
func writePrivate(path, line string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
	if err != nil {
		return err
	}
	_, err = file.WriteString(line + "\n")
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

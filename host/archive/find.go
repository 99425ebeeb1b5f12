package archive

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// Find gives each record of a service that has all the tracked values, oldest first, rotated files included. It passes
// over what is not a whole record, such as a line that is still being written.
func Find(ctx context.Context, dir, service string, tracked map[string]string, each func(line json.RawMessage) error) error {
	s := search{service: service, tracked: tracked, each: each}
	for _, value := range tracked {
		s.needles = append(s.needles, encode(value))
	}
	// The current file is opened first, so that a rotation during the search hides nothing.
	current, err := os.Open(filepath.Join(dir, service+".jsonl"))
	if err == nil {
		defer current.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading the archive: %w", err)
	}
	rotated, err := rotatedFiles(dir, service)
	if err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	for _, name := range rotated {
		if err := s.inRotated(ctx, name, current); err != nil {
			return err
		}
	}
	if current == nil {
		return nil
	}
	return s.in(ctx, current)
}

// rotatedFiles lists SERVICE-TIMESTAMP.jsonl, oldest first.
func rotatedFiles(dir, service string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	rotated := regexp.MustCompile(`^` + regexp.QuoteMeta(service) + `-\d{8}T[.\d]+Z\.jsonl$`)
	var names []string
	for _, entry := range entries {
		if rotated.MatchString(entry.Name()) {
			names = append(names, filepath.Join(dir, entry.Name()))
		}
	}
	return names, err
}

type search struct {
	service string
	tracked map[string]string
	// needles are the tracked values as a line has them. They rule out most lines without decoding.
	needles [][]byte
	each    func(json.RawMessage) error
}

func (s *search) inRotated(ctx context.Context, name string, current *os.File) error {
	file, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // pruned since it was listed
	} else if err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	defer file.Close()
	// A file that cannot be examined is not the same as any other.
	this, _ := file.Stat()
	if that, _ := current.Stat(); os.SameFile(this, that) {
		return nil
	}
	return s.in(ctx, file)
}

func (s *search) in(ctx context.Context, file *os.File) error {
	for reader := bufio.NewReaderSize(file, 256<<10); ctx.Err() == nil; {
		line, err := reader.ReadBytes('\n')
		if err == io.EOF {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the archive: %w", err)
		}
		if slices.ContainsFunc(s.needles, func(needle []byte) bool { return !bytes.Contains(line, needle) }) {
			continue
		}
		var record struct {
			Version int
			Service string
			Tracked map[string]string
		}
		whole := json.Unmarshal(line, &record) == nil
		if record.Version > formatVersion {
			return fmt.Errorf("%s has a record in format %d, from a newer Sluice: search it with that version", file.Name(), record.Version)
		}
		if whole && record.Service == s.service && Matches(record.Tracked, s.tracked) {
			if err := s.each(bytes.TrimSpace(line)); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

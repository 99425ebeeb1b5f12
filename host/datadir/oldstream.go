package datadir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// streamCopy copies one stream of format 1, without what is damaged.
type streamCopy struct {
	*oldStore
	name, from, to string

	records  int
	last     uint64 // the highest sequence
	lastSum  []byte // the checksum of the last record
	lost     bool   // something was left out
	upToDate bool   // the stream's index was written after its last record
}

func (c *streamCopy) run(ctx context.Context) error {
	if err := os.CopyFS(c.to, withoutBlocks{os.DirFS(c.from)}); err != nil {
		return err
	}
	blocks, err := c.blocks()
	if err != nil {
		return err
	}
	for i, number := range blocks {
		if err := errors.Join(ctx.Err(), c.copyBlock(number, i == len(blocks)-1)); err != nil {
			return err
		}
	}
	return c.checkIndex()
}

// withoutBlocks hides the files that are copied by their records, and the stream's consumers.
type withoutBlocks struct{ fs.FS }

func (w withoutBlocks) ReadDir(dir string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(w.FS, dir)
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return dir == "obs" || dir == blocksDir && strings.HasSuffix(e.Name(), blockSuffix)
	}), err
}

// blocks gives the numbers of the stream's blocks, in order.
func (c *streamCopy) blocks() (numbers []int, _ error) {
	entries, err := os.ReadDir(filepath.Join(c.from, blocksDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		name, isBlock := strings.CutSuffix(entry.Name(), blockSuffix)
		if number, err := strconv.Atoi(name); isBlock && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}

func (c *streamCopy) copyBlock(number int, isLast bool) error {
	name := filepath.Join(blocksDir, strconv.Itoa(number)+blockSuffix)
	path := filepath.Join(c.from, name)
	content, err := os.ReadFile(path)
	if errors.Is(err, syscall.EIO) {
		return c.lose("%s cannot be read from the disk", path)
	} else if err != nil {
		return err
	}
	b, intact := newBlock(c.name, number, content), make([]byte, 0, len(content))
	for at := 0; at < len(content); {
		if record := b.record(at); record != nil {
			c.records, c.last, c.lastSum = c.records+1, max(c.last, sequenceOf(record)), record[len(record)-sumBytes:]
			intact, at = append(intact, record...), at+len(record)
			continue
		}
		next := b.nextRecord(at)
		if isLast && next == len(content) && b.torn(at) {
			c.torn(fmt.Sprintf("%s ends in %d bytes of a write that was not finished, as after a crash; they are left out", path, next-at))
		} else if err := c.lose("bytes %d to %d of %s cannot be read, which held updates after the sequence %d", at, next-1, path, c.last); err != nil {
			return err
		}
		at = next
	}
	return os.WriteFile(filepath.Join(c.to, name), intact, 0o600)
}

// checkIndex finds a loss at the end of the stream. The server can do without the index, so one that is damaged is no loss.
func (c *streamCopy) checkIndex() error {
	path := filepath.Join(c.to, blocksDir, indexFile)
	content, _ := os.ReadFile(path)
	if index, ok := parseIndex(c.name, content); ok {
		c.upToDate = bytes.Equal(index.lastSum, c.lastSum)
		if index.messages > 0 && index.last > c.last {
			if err := c.lose("%s lacks its latest updates, with the sequences %d to %d", c.from, c.last+1, index.last); err != nil {
				return err
			}
		}
	}
	if c.lost {
		return os.RemoveAll(path)
	}
	return nil
}

// checkOpened finds the losses that only the server can see.
func (c *streamCopy) checkOpened(ctx context.Context, server *oldServer) error {
	opened, err := server.has(ctx, c.name)
	if err != nil {
		return err
	}
	if !opened && c.records > 0 {
		said := server.said(c.name)
		if strings.Contains(said, syscall.ENOSPC.Error()) {
			return syscall.ENOSPC
		}
		return c.lose("the stream %s, with %d stored updates, cannot be opened (%s)", c.from, c.records, strings.ReplaceAll(said, c.to, c.from))
	}
	// An older index may well list blocks that have been removed since.
	if said := server.said("[" + c.name + "] " + missingBlock); said != "" && c.upToDate {
		return c.lose("a file is missing from %s (%s)", filepath.Join(c.from, blocksDir), said)
	}
	return nil
}

func (c *streamCopy) lose(format string, args ...any) error {
	c.lost = true
	return c.damaged(fmt.Sprintf(format, args...))
}

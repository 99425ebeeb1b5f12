package topic

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

const (
	maxCursorBytes = 8 << 10
	staleMark      = "~"
)

// ErrBadCursor says that a cursor did not come from Sluice.
var ErrBadCursor = errors.New("the cursor is not one that Sluice gave out")

// position is how far a reader has got in each stream. It means the same on every host.
type position struct {
	marks []mark
	// sawStale says that the reader may take some topic for stale.
	sawStale bool
}

type mark struct {
	epoch    string
	sequence uint64
}

// in gives the position in one stream, which is zero for a stream that the reader has never seen.
func (p position) in(epoch string) uint64 {
	for _, m := range p.marks {
		if m.epoch == epoch {
			return m.sequence
		}
	}
	return 0
}

func (p *position) set(epoch string, sequence uint64) {
	if i := slices.IndexFunc(p.marks, func(m mark) bool { return m.epoch == epoch }); i >= 0 {
		p.marks[i].sequence = sequence
	} else {
		p.marks = append(p.marks, mark{epoch, sequence})
	}
}

// String gives "EPOCH-SEQUENCE.EPOCH-SEQUENCE", which needs no escaping in a URL.
func (p position) String() string {
	out := make([]byte, 0, 64)
	for i, m := range p.marks {
		if i > 0 {
			out = append(out, '.')
		}
		out = strconv.AppendUint(append(append(out, m.epoch...), '-'), m.sequence, 10)
	}
	if p.sawStale {
		out = append(out, staleMark...)
	}
	return string(out)
}

func parsePosition(text string) (p position, err error) {
	if len(text) > maxCursorBytes {
		return p, ErrBadCursor
	}
	if text, p.sawStale = strings.CutSuffix(text, staleMark); text == "" {
		return p, nil
	}
	for part := range strings.SplitSeq(text, ".") {
		epoch, digits, _ := strings.Cut(part, "-")
		_, badEpoch := strconv.ParseUint(epoch, 36, 32)
		sequence, badSequence := strconv.ParseUint(digits, 10, 64)
		if badEpoch != nil || badSequence != nil {
			return position{}, ErrBadCursor
		}
		p.marks = append(p.marks, mark{epoch, sequence})
	}
	return p, nil
}

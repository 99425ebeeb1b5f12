package pipeline

import (
	"encoding/json"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// keptResultBytes bounds the sinks' answers in one Progress. A part whose answer is needed and missing goes to the last
// sink again.
const keptResultBytes = 256 << 10

// Progress says which outputs have which parts of a message, so that none gets a part again when the message returns from
// the broker or from the dead letter queue. It is stored as JSON.
type Progress struct {
	Service string   `json:"service"`
	Outputs []string `json:"outputs"`
	// Parts has runs of neighbouring parts: how many they are, and how many of Outputs have them.
	Parts [][2]int `json:"parts"`
	// Results has the last sink's answers as pb.Outcome, by the index of the part.
	Results map[int][]byte `json:"results,omitempty"`
}

// ParseProgress gives nil for text that is no Progress.
func ParseProgress(text string) (p *Progress) {
	if text == "" || json.Unmarshal([]byte(text), &p) != nil {
		return nil
	}
	return p
}

// Progress gives how far a job has come, or nil if no output has anything of it. With results, it has the sinks' answers.
func (p *Pipeline) Progress(j *Job, results bool) *Progress {
	if j.earlier != nil {
		return j.earlier
	}
	progress, anything, room := &Progress{Service: p.Service, Outputs: p.Outputs}, false, keptResultBytes
	for i := range j.parts {
		part := &j.parts[i]
		reached := max(part.step-p.firstOutput(), 0)
		if n := len(progress.Parts); n > 0 && progress.Parts[n-1][1] == reached {
			progress.Parts[n-1][0]++
		} else {
			progress.Parts = append(progress.Parts, [2]int{1, reached})
		}
		anything = anything || reached > 0
		if results && len(p.Sinks) > 0 && part.step == p.lastStep() {
			if room -= proto.Size(part.result); room >= 0 {
				progress.keep(i, part.result)
			}
		}
	}
	if !anything {
		return nil
	}
	return progress
}

func (p *Progress) keep(i int, result *pb.Message) {
	outcome := &pb.Outcome{}
	if result != nil {
		outcome.Messages = []*pb.Message{result}
	}
	if p.Results == nil {
		p.Results = map[int][]byte{}
	}
	p.Results[i], _ = proto.Marshal(outcome) // it was read from the same form
}

// Resume makes a job that has not begun go on from an earlier attempt's progress, if there is any.
func (j *Job) Resume(earlier *Progress) {
	if earlier != nil {
		j.earlier = earlier
	}
}

// skipEarlier moves the parts of a job past the outputs that have them already. In doubt it skips nothing: a message that
// is now split into another number of parts starts over, and so does a part from the first output that has changed.
func (p *Pipeline) skipEarlier(j *Job, rules Rules) {
	if len(j.parts) == 1 && j.parts[0].failed() {
		return // it may yet be split, when it comes again
	}
	earlier := j.earlier
	if j.earlier = nil; earlier == nil || earlier.Service != p.Service || !earlier.fits(len(j.parts)) {
		return
	}
	same := 0
	for same < min(len(p.Outputs), len(earlier.Outputs)) && p.Outputs[same] == earlier.Outputs[same] {
		same++
	}
	i := 0
	for _, run := range earlier.Parts {
		reached := min(run[1], same)
		if run[1] == len(earlier.Outputs) {
			reached = len(p.Outputs) // it is done with, as a settled message would be
		}
		for end := i + run[0]; i < end; i++ {
			if part := &j.parts[i]; !part.failed() {
				if part.step += reached; part.message.RemoveTopic && reached > 0 {
					part.step = p.lastStep()
				} else if rules.Results && len(p.Sinks) > 0 && part.step == p.lastStep() && !part.takeResult(earlier.Results[i]) {
					part.step--
				}
			}
		}
	}
}

// fits tells whether p is sound, and about so many parts.
func (p *Progress) fits(parts int) bool {
	for _, run := range p.Parts {
		if run[0] < 1 || run[0] > parts || run[1] < 0 || run[1] > len(p.Outputs) {
			return false
		}
		parts -= run[0]
	}
	return parts == 0 && len(p.Outputs) > 0
}

func (p *part) takeResult(kept []byte) bool {
	var outcome pb.Outcome
	if kept == nil || proto.Unmarshal(kept, &outcome) != nil {
		return false
	}
	if len(outcome.Messages) > 0 {
		p.result = outcome.Messages[0]
	}
	return true
}

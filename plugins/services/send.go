package services

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/sluice-gateway/sluice/sdk"
)

// headroom is for an envelope's AMQP sections, which a broker counts against its own limit.
const headroom = 512

type sendParameters struct {
	TargetName string `json:"targetName" jsonschema:"required,minLength=1" jsonschema_description:"The queue, or the broker's topic."`
	destination
	BatchSize int `json:"batchSize" jsonschema:"minimum=0,default=5" jsonschema_description:"Documents to a message. 0 puts all of a call into one; 1 sends plain messages that any consumer reads."`
}

type sender struct {
	target    *sdk.Target
	batchSize int
	room      int // the largest envelope, in bytes
}

func newSender(_ context.Context, p sendParameters) (*sender, error) {
	return &sender{
		target:    &sdk.Target{Name: p.TargetName, Topic: p.topic(), Exchange: p.Exchange, Create: true, Fixed: true},
		batchSize: p.BatchSize, room: sdk.HostLimits().MessageBytes - headroom,
	}, nil
}

func (s *sender) Plan() *sdk.Plan { return &sdk.Plan{Targets: []*sdk.Target{s.target}} }

func (s *sender) Run(ctx context.Context, _ *sdk.Host) error {
	<-ctx.Done()
	return nil
}

// sent is the answer to send. It counts only what the broker has accepted.
type sent struct {
	Documents int      `json:"documents"`
	Messages  int      `json:"messages"`
	Failed    []unsent `json:"failed,omitempty"`
	Error     string   `json:"error,omitempty"`
}

type unsent struct {
	Document int    `json:"document"`
	Error    string `json:"error"`
}

func (s *sender) Operate(_ context.Context, host *sdk.Host, _ string, input json.RawMessage) (json.RawMessage, error) {
	var call struct {
		Documents []document `json:"documents"`
	}
	if err := request(input, &call); err != nil {
		return nil, err
	}
	if call.Documents == nil {
		return nil, sdk.Invalid(`the request needs "documents", a list such as [{"body":"text"}]`)
	}
	messages, counts, err := s.messages(call.Documents)
	if err != nil {
		return nil, err
	}
	var answer sent
	for i, err := range host.Send(s.target, messages...) {
		if err == nil {
			answer.Documents, answer.Messages = answer.Documents+counts[i], answer.Messages+1
			continue
		}
		for range counts[i] {
			answer.Failed = append(answer.Failed, unsent{answer.Documents + len(answer.Failed), err.Error()})
		}
	}
	if len(answer.Failed) > 0 {
		answer.Error = fmt.Sprintf("the broker did not accept %d of %d documents: %s", len(answer.Failed), len(call.Documents), answer.Failed[0].Error)
	}
	return encode(answer)
}

// messages gives what to send, and how many documents each has. One invalid document refuses the whole call.
func (s *sender) messages(documents []document) (messages []*sdk.Message, counts []int, err error) {
	plain := make([]*sdk.Message, len(documents))
	for i := range documents {
		if documents[i].ID == "" {
			documents[i].ID = uuid.NewString()
		}
		if plain[i], err = documents[i].onto(&sdk.Message{}); err != nil {
			return nil, nil, sdk.Invalid("document %d: %v", i, err)
		}
	}
	if s.batchSize == 1 {
		return plain, slices.Repeat([]int{1}, len(plain)), nil
	}
	for len(documents) > 0 {
		m, n, err := s.fill(documents[:min(cmp.Or(s.batchSize, len(documents)), len(documents))], plain)
		if err != nil {
			return nil, nil, err
		}
		messages, counts = append(messages, m), append(counts, n)
		documents, plain = documents[n:], plain[n:]
	}
	return messages, counts, nil
}

// fill makes one message of the front of a batch, halving it until its envelope fits. A document that fits no envelope
// goes as its plain message.
func (s *sender) fill(batch []document, plain []*sdk.Message) (*sdk.Message, int, error) {
	for n := len(batch); n > 0; n /= 2 {
		m, err := pack(batch[:n])
		if err != nil {
			return nil, 0, err
		}
		if len(m.Body) <= s.room {
			m.SetField("messageId", uuid.NewString())
			m.Split(plain[:n]...)
			return m, n, nil
		}
	}
	return plain[0], 1, nil
}

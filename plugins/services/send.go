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

type sendParameters struct {
	TargetName string `json:"targetName" jsonschema:"required,minLength=1" jsonschema_description:"The queue, or the broker's topic."`
	destination
	BatchSize int `json:"batchSize" jsonschema:"minimum=0,default=5" jsonschema_description:"Documents to a message. 0 puts all of a call into one; 1 sends plain messages that any consumer reads."`
}

type sender struct {
	target    *sdk.Target
	batchSize int
}

func newSender(_ context.Context, p sendParameters) (*sender, error) {
	return &sender{&sdk.Target{Name: p.TargetName, Topic: p.topic(), Exchange: p.Exchange, Create: true}, p.BatchSize}, nil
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
	size := cmp.Or(s.batchSize, max(len(call.Documents), 1))
	messages, err := s.messages(call.Documents, size)
	if err != nil {
		return nil, err
	}
	var answer sent
	for i, err := range host.Send(s.target, messages...) {
		first, end := i*size, min((i+1)*size, len(call.Documents))
		if err == nil {
			answer.Documents, answer.Messages = answer.Documents+end-first, answer.Messages+1
			continue
		}
		for n := first; n < end; n++ {
			answer.Failed = append(answer.Failed, unsent{n, err.Error()})
		}
	}
	if len(answer.Failed) > 0 {
		answer.Error = fmt.Sprintf("the broker did not accept %d of %d documents: %s", len(answer.Failed), len(call.Documents), answer.Failed[0].Error)
	}
	return encode(answer)
}

// messages refuses the whole call if one document is invalid, before anything is sent.
func (s *sender) messages(documents []document, size int) ([]*sdk.Message, error) {
	plain := make([]*sdk.Message, len(documents))
	for i := range documents {
		if documents[i].ID == "" {
			documents[i].ID = uuid.NewString()
		}
		var err error
		if plain[i], err = documents[i].onto(&sdk.Message{}); err != nil {
			return nil, sdk.Invalid("document %d: %v", i, err)
		}
	}
	if s.batchSize == 1 {
		return plain, nil
	}
	var envelopes []*sdk.Message
	for batch := range slices.Chunk(documents, size) {
		m, err := pack(batch)
		if err != nil {
			return nil, err
		}
		m.SetField("messageId", uuid.NewString())
		envelopes = append(envelopes, m)
	}
	return envelopes, nil
}

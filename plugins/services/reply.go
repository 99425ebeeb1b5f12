package services

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/google/uuid"

	"github.com/sluice-gateway/sluice/sdk"
)

// fields are those of a request's AMQP header and properties.
type fields = map[string]*sdk.Value

// mapping is a result that spells out its reply.
type mapping struct {
	Body                  json.RawMessage
	ApplicationProperties map[string]json.RawMessage
	Properties            struct {
		MessageID, CorrelationID, ContentType, ContentEncoding *string
		To, ReplyTo, Subject, GroupID, ReplyToGroupID          *string
		AbsoluteExpiryTime, CreationTime                       *string
		GroupSequence                                          *uint32
		UserID                                                 []byte
	}
}

// newReply gives an empty reply with a new id, and the request's correlation id with its AMQP type.
func newReply(request fields) *sdk.Message {
	reply := &sdk.Message{Type: sdk.Binary}
	reply.SetField("messageId", uuid.New())
	reply.SetField("correlationId", cmp.Or(request["correlationId"], request["messageId"]))
	return reply
}

func errorReply(request fields, failure error) *sdk.Message {
	reply := newReply(request)
	reply.Body, _ = encode(map[string]string{"error": failure.Error()}) // strings always encode
	reply.Type = sdk.JSON
	return reply
}

// repliesTo gives a reply for each result, or one empty reply if there is none: the requester is waiting either way.
func repliesTo(request fields, results []*sdk.Message) ([]*sdk.Message, error) {
	if len(results) == 0 {
		return []*sdk.Message{newReply(request)}, nil
	}
	replies := make([]*sdk.Message, len(results))
	for i, result := range results {
		replies[i] = newReply(request)
		if err := fill(replies[i], result); err != nil {
			return nil, fmt.Errorf("the result cannot be mapped onto a reply: %w", err)
		}
	}
	return replies, nil
}

func fill(reply, result *sdk.Message) error {
	if result.Type == sdk.String || result.Type == sdk.Binary {
		reply.Body, reply.Type, reply.ContentType = result.Body, result.Type, result.ContentType
		return nil
	}
	// The letter case counts here: the default chain's output has "body" and "applicationProperties".
	var keys map[string]json.RawMessage
	if json.Unmarshal(result.Body, &keys) != nil || keys["Body"] == nil && keys["ApplicationProperties"] == nil {
		return setBody(reply, result.Body)
	}
	var m mapping
	if err := decode(result.Body, &m); err != nil {
		return err
	}
	if m.Body != nil {
		if err := setBody(reply, m.Body); err != nil {
			return err
		}
	}
	p := m.Properties
	for name, value := range map[string]*string{
		"messageId": p.MessageID, "correlationId": p.CorrelationID, "contentEncoding": p.ContentEncoding,
		"to": p.To, "replyTo": p.ReplyTo, "subject": p.Subject, "groupId": p.GroupID, "replyToGroupId": p.ReplyToGroupID,
		"absoluteExpiryTime": p.AbsoluteExpiryTime, "creationTime": p.CreationTime,
	} {
		if value != nil {
			reply.SetField(name, *value)
		}
	}
	if p.ContentType != nil {
		reply.ContentType = *p.ContentType
	}
	if p.GroupSequence != nil {
		reply.SetField("groupSequence", *p.GroupSequence)
	}
	if p.UserID != nil {
		reply.SetField("userId", p.UserID)
	}
	return setProperties(reply, m.ApplicationProperties)
}

// setBody sends a JSON string as text, and any other value as JSON.
func setBody(reply *sdk.Message, value []byte) error {
	if !bytes.HasPrefix(bytes.TrimSpace(value), []byte(`"`)) {
		reply.Body, reply.Type = value, sdk.JSON
		return nil
	}
	var text string
	err := json.Unmarshal(value, &text)
	reply.Body, reply.Type = []byte(text), sdk.String
	return err
}

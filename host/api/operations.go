package api

import (
	"bytes"
	"encoding/json"
	"net/http"
)

func (s *Server) operate(c call) error {
	// Twice the message limit has room for the largest message in base64.
	input, err := c.body(max(MinOperationBytes, 2*s.Host.Limits.MessageBytes))
	if err != nil {
		return err
	}
	if len(bytes.TrimSpace(input)) == 0 {
		input = []byte("{}")
	}
	if !json.Valid(input) {
		return refuse(http.StatusBadRequest, "the input of an operation must be JSON")
	}
	output, err := s.Services.Operate(c.Context(), c.name(), c.PathValue("op"), input)
	if err != nil {
		return err
	}
	failure := reportedFailure(output)
	if failure == nil {
		return c.raw(http.StatusOK, output)
	}
	s.redactErrors(failure)
	if output, err = json.Marshal(failure); err != nil {
		return err
	}
	return c.raw(http.StatusBadGateway, output)
}

// reportedFailure decodes an operation's output if it is an object with a non-empty "error". That is how an operation
// fails and still says what it got done.
func reportedFailure(output []byte) map[string]any {
	if !bytes.Contains(output, []byte(`"error"`)) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(output))
	decoder.UseNumber()
	var object map[string]any
	if decoder.Decode(&object) != nil || object["error"] == nil || object["error"] == "" {
		return nil
	}
	return object
}

// redactErrors hides secrets in every "error" string of decoded JSON.
func (s *Server) redactErrors(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			s.redactErrors(item)
		}
	case map[string]any:
		if text, ok := value["error"].(string); ok {
			value["error"] = s.Services.Redact(text)
		}
		for _, member := range value {
			s.redactErrors(member)
		}
	}
}

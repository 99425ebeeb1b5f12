package api

import "net/http"

// sse writes server-sent events.
type sse struct {
	w       http.ResponseWriter
	control *http.ResponseController
}

// openSSE sends the headers at once: they tell the client that nothing from now on will be missed.
func openSSE(c call) sse {
	c.w.Header().Set("Content-Type", "text/event-stream")
	c.w.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	s := sse{c.w, http.NewResponseController(c.w)}
	_ = s.control.Flush() // a client that has gone shows in the request's context
	return s
}

func (s sse) write(frames []frame) error {
	buffer := borrowBuffer(s.w)
	for _, f := range frames {
		head := buffer.AvailableBuffer()
		if f.name != "" {
			head = append(append(append(head, "event: "...), f.name...), '\n')
		}
		if f.id != "" {
			head = append(append(append(head, "id: "...), f.id...), '\n')
		}
		_, _ = buffer.Write(append(head, "data: "...))
		_, _ = buffer.Write(f.data)
		_, _ = buffer.WriteString("\n\n")
	}
	if err := returnBuffer(buffer); err != nil {
		return err
	}
	return s.control.Flush()
}

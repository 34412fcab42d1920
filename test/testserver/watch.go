package testserver

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

// Watch is an open watch. It reads from the server only when asked to.
type Watch struct {
	body    io.Closer
	decoder *json.Decoder
}

// Event is one event of a watch.
type Event struct {
	Type   watch.EventType
	Object *unstructured.Unstructured
}

// Watch opens a watch that lasts until the test ends. path has the query, watch=true included.
func (c *Client) Watch(t testing.TB, path string) *Watch {
	t.Helper()
	answer := c.Open(t, http.MethodGet, path, nil)
	if answer.StatusCode != http.StatusOK {
		body, err := io.ReadAll(answer.Body)
		must(t, err)
		t.Fatalf("watching %s%s = %d %s", c.prefix, path, answer.StatusCode, body)
	}
	return &Watch{body: answer.Body, decoder: json.NewDecoder(answer.Body)}
}

// Next waits for the next event.
func (w *Watch) Next(t testing.TB) Event {
	t.Helper()
	event, err := w.read()
	if err != nil {
		t.Fatalf("waiting for a watch event: %v", err)
	}
	return event
}

// Rest waits for the server to end the watch cleanly, and returns the events up to there.
func (w *Watch) Rest(t testing.TB) []Event {
	t.Helper()
	var events []Event
	for {
		event, err := w.read()
		if errors.Is(err, io.EOF) {
			return events
		}
		if err != nil {
			t.Fatalf("waiting for the watch to end: %v", err)
		}
		events = append(events, event)
	}
}

func (w *Watch) read() (Event, error) {
	giveUp := time.AfterFunc(Timeout, func() { _ = w.body.Close() })
	var event Event
	err := w.decoder.Decode(&event)
	if !giveUp.Stop() {
		return Event{}, errors.New("nothing came in " + Timeout.String())
	}
	return event, err
}

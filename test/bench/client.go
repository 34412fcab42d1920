package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
)

// client speaks JSON over HTTP/2, as lightly as it can: it shares the cores with the servers.
type client struct {
	origin, token string
	trusted       *x509.CertPool
	http          *http.Client
}

func newClient(origin, token string, trusted *x509.CertPool) *client {
	return &client{origin: origin, token: token, trusted: trusted, http: &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, ForceAttemptHTTP2: true, DisableCompression: true},
	}}
}

// reconnected is the same caller on connections of its own.
func (c *client) reconnected() *client { return newClient(c.origin, c.token, c.trusted) }

const jsonType = "application/json"

type request struct {
	method, path, body string
	// accept is JSON if it is empty.
	accept string
	// paged follows a list's continue tokens, and until ends a watch at the line that holds it.
	paged bool
	until string
}

func get(path string) request { return request{method: http.MethodGet, path: path} }

func post(path, body string) request { return request{method: http.MethodPost, path: path, body: body} }

// refusal is an answer other than success.
type refusal struct {
	request
	code int
	text []byte
}

func (r refusal) Error() string { return fmt.Sprintf("%s %s: %d %s", r.method, r.path, r.code, r.text) }

// open returns the body of a successful answer.
func (c *client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	sent, err := http.NewRequestWithContext(ctx, r.method, c.origin+r.path, strings.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	sent.Header.Set("Authorization", "Bearer "+c.token)
	sent.Header.Set("Accept", cmp.Or(r.accept, jsonType))
	switch r.method {
	case http.MethodPost:
		sent.Header.Set("Content-Type", jsonType)
	case http.MethodPatch:
		sent.Header.Set("Content-Type", "application/merge-patch+json")
	}
	answer, err := c.http.Do(sent)
	if err != nil {
		return nil, err
	}
	if answer.StatusCode >= http.StatusMultipleChoices {
		defer answer.Body.Close()
		text, _ := io.ReadAll(answer.Body) // the code is the news, with or without it
		return nil, refusal{r, answer.StatusCode, text}
	}
	return answer.Body, nil
}

// send makes the requests in order, and drops their answers.
func (c *client) send(ctx context.Context, requests ...request) error {
	for _, r := range requests {
		var err error
		switch {
		case r.paged:
			err = c.pageTable(ctx, r)
		case r.until != "":
			err = c.await(ctx, r)
		default:
			err = c.copy(ctx, io.Discard, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var continueToken = regexp.MustCompile(`"continue":"([^"]+)"`)

// pageTable is for a table, whose metadata comes first.
func (c *client) pageTable(ctx context.Context, r request) error {
	for first := r.path; ; {
		var answer bytes.Buffer
		if err := c.copy(ctx, &answer, r); err != nil {
			return err
		}
		next := continueToken.FindSubmatch(answer.Next(1024))
		if next == nil {
			return nil
		}
		r.path = first + "&continue=" + string(next[1])
	}
}

func (c *client) await(ctx context.Context, r request) error {
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	lines := bufio.NewScanner(body)
	for lines.Buffer(make([]byte, 64<<10), 1<<20); lines.Scan(); {
		if bytes.Contains(lines.Bytes(), []byte(r.until)) {
			return nil
		}
	}
	return errors.Join(lines.Err(), fmt.Errorf("%s has ended before %s", r.path, r.until))
}

func (c *client) read(ctx context.Context, path string) (string, error) {
	var text strings.Builder
	err := c.copy(ctx, &text, get(path))
	return text.String(), err
}

func (c *client) copy(ctx context.Context, to io.Writer, r request) error {
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(to, body)
	return err
}

func isNotFound(err error) bool {
	answer, ok := errors.AsType[refusal](err)
	return ok && answer.code == http.StatusNotFound
}

func exceptNotFound(err error) error {
	if isNotFound(err) {
		return nil
	}
	return err
}

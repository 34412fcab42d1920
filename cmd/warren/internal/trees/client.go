// Package trees finds and manages workspaces through the API, with the rights of whoever runs the command.
package trees

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/warren-gateway/warren/tenancy"
)

const (
	workspacesAt = "/apis/tenancy.kcp.io/v1alpha1/workspaces"
	treesAt      = "/apis/tenancy.warren.dev/v1alpha1/"
	pageSize     = "500"
)

// Client is a server, as one caller reaches it.
type Client struct {
	rest *rest.RESTClient
	// Step is called after each request that has been answered.
	Step func()
}

// NewClient takes a configuration for the server's own URL, above all workspaces.
func NewClient(config *rest.Config, warnings io.Writer) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.NegotiatedSerializer = -1, scheme.Codecs.WithoutConversion()
	config.WarningHandler = rest.NewWarningWriter(warnings, rest.WarningWriterOptions{Deduplicate: true})
	client, err := rest.UnversionedRESTClientFor(config)
	return &Client{rest: client, Step: func() {}}, err
}

func (c *Client) request(method string, in logicalcluster.Path, path ...string) *rest.Request {
	return c.rest.Verb(method).AbsPath(append([]string{in.RequestPath()}, path...)...)
}

func send[T any](ctx context.Context, c *Client, request *rest.Request) (answer T, err error) {
	result := request.Do(ctx)
	if c.Step(); result.Error() != nil {
		return answer, result.Error()
	}
	body, _ := result.Raw() // its error is the one above
	if err := json.Unmarshal(body, &answer); err != nil {
		return answer, fmt.Errorf("the answer is not warren's: %w", err)
	}
	return answer, nil
}

func list[T any](ctx context.Context, c *Client, in logicalcluster.Path, path string) (items []T, err error) {
	type page struct {
		Metadata metav1.ListMeta
		Items    []T
	}
	for next := ""; ; {
		found, err := send[page](ctx, c, c.request(http.MethodGet, in, path).Param("limit", pageSize).Param("continue", next))
		if items, next = append(items, found.Items...), found.Metadata.Continue; err != nil || next == "" {
			return items, err
		}
	}
}

func post[T any](ctx context.Context, c *Client, request *rest.Request, object T) (T, error) {
	body, _ := json.Marshal(object) // strings always encode
	return send[T](ctx, c, request.SetHeader("Content-Type", "application/json").Body(body))
}

func parse(text string) (logicalcluster.Path, error) {
	path, err := tenancy.ParsePath(text)
	if err != nil {
		return path, fmt.Errorf("workspace path %q is malformed: %w", text, err)
	}
	return path, nil
}

// split takes apart the path of a workspace that has a parent.
func split(text string) (parent logicalcluster.Path, name string, err error) {
	path, err := parse(text)
	if parent, name = path.Split(); err == nil && (parent.Empty() || parent.String() == "user") {
		err = fmt.Errorf("%s has no parent; write a whole path, such as root:sales:web", text)
	}
	return parent, name, err
}

func comparePaths(a, b string) int {
	return slices.Compare(strings.Split(a, ":"), strings.Split(b, ":"))
}

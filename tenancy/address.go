package tenancy

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/warren-gateway/warren/tenancy/status"
)

// MaxDepth is the most levels that a workspace path may have, root included.
const MaxDepth = 32

// Service says what kind of place an address leads to.
type Service string

// The services. Those of virtual workspaces are spelled as in their URLs.
const (
	ServerService       Service = ""
	WorkspaceService    Service = "clusters"
	ExportService       Service = "apiexport"
	InitializingService Service = "initializingworkspaces"
	TerminatingService  Service = "terminatingworkspaces"
	SchemaService       Service = "apiresourceschema"
)

// Address is the tenant prefix of a URL and what follows it.
type Address struct {
	Service Service
	// Workspace is the path or ID that the request acts in, or the wildcard.
	Workspace logicalcluster.Path
	// Owner and Name identify the APIExport or WorkspaceType behind a virtual workspace. That of schemas has no Name.
	Owner logicalcluster.Path
	Name  string
	// Prefix and Rest are the two parts of the path, still escaped. Rest is
	// empty or starts with a slash.
	Prefix, Rest string
}

const offeredServices = "/services/apiexport/<workspace>/<export>/clusters/<workspace or *>/ " +
	"with its short form /services/<workspace>:<export>/, /services/initializingworkspaces/<workspace>:<type>/, " +
	"/services/terminatingworkspaces/<workspace>:<type>/ and /services/apiresourceschema/<workspace>/"

// apiRoots are the first segments that a virtual workspace serves.
var apiRoots = []string{"", "api", "apis", "openapi", "version", "swagger-2.0.0.pb-v1"}

// IsAPIRoot reports whether what follows a tenant prefix can start with a segment.
func IsAPIRoot(segment string) bool { return segment != "" && slices.Contains(apiRoots, segment) }

// ParseAddress reads the tenant prefix at the start of an escaped URL path.
// A path without one is addressed to the server. Errors are API statuses.
func ParseAddress(escapedPath string) (Address, error) {
	path := &segments{rest: escapedPath}
	var address Address
	var err error
	switch path.next() {
	case "clusters":
		address.Service = WorkspaceService
		address.Workspace, err = path.workspace()
	case "services":
		address, err = path.view()
	default:
		return Address{Rest: escapedPath}, nil
	}
	if err != nil {
		return Address{}, err
	}
	address.Prefix, address.Rest = strings.TrimSuffix(escapedPath, path.rest), path.rest
	return address, nil
}

// ParsePath checks a workspace path or ID that a user wrote.
func ParsePath(text string) (logicalcluster.Path, error) {
	if depth := strings.Count(text, ":") + 1; depth > MaxDepth {
		return logicalcluster.None, fmt.Errorf("it has %d levels, and the most allowed is %d", depth, MaxDepth)
	}
	path := logicalcluster.NewPath(text)
	if path == logicalcluster.Wildcard || !path.IsValid() {
		return logicalcluster.None, fmt.Errorf("write lower-case DNS labels joined by colons, such as root:acme")
	}
	return path, nil
}

// segments consumes a path from the left.
type segments struct{ rest string }

func (s *segments) next() string {
	trimmed, ok := strings.CutPrefix(s.rest, "/")
	if !ok {
		return ""
	}
	segment, _, _ := strings.Cut(trimmed, "/")
	s.rest = trimmed[len(segment):]
	return unescape(segment)
}

func (s segments) peek() string { return s.next() }

func (s segments) done() bool { return s.rest == "" || s.rest == "/" }

// unescape keeps a malformed escape as text, which no name check accepts.
func unescape(segment string) string {
	if text, err := url.PathUnescape(segment); err == nil {
		return text
	}
	return segment
}

func (s *segments) workspace() (logicalcluster.Path, error) {
	if s.done() {
		return logicalcluster.None, status.Unsupported("/clusters/ must be followed by a workspace, as in /clusters/root/")
	}
	text := s.next()
	if text == Wildcard.String() {
		return logicalcluster.Wildcard, nil
	}
	return pathInURL(text)
}

func pathInURL(text string) (logicalcluster.Path, error) {
	path, err := ParsePath(text)
	if err != nil {
		return path, apierrors.NewBadRequest(fmt.Sprintf("workspace path %s is malformed: %v", status.Quote(text), err))
	}
	return path, nil
}

func (s *segments) view() (Address, error) {
	whole := s.rest
	first := s.next()
	unsupported := func() (Address, error) {
		return Address{}, status.Unsupported("there is no service at %s; offered are %s", status.Quote("/services"+whole), offeredServices)
	}
	address := Address{Service: Service(first), Workspace: logicalcluster.Wildcard}
	var owner string
	// Any word can name an export, so only what follows it can show,
	// without telling which exports exist, that a URL is simply wrong.
	endsPrefix := s.peek() == "clusters" || slices.Contains(apiRoots, s.peek())
	switch service := address.Service; {
	case service == "", service == "replication": // kcp's name for a service that warren does not have
		return unsupported()
	case service == SchemaService && !endsPrefix:
		owner = s.next()
	case service == ExportService:
		if owner = s.next(); s.done() {
			return unsupported()
		}
		address.Name = s.next()
	case service == InitializingService, service == TerminatingService:
		if s.done() {
			return unsupported()
		}
		owner, address.Name = splitReference(s.next())
	case !endsPrefix:
		return unsupported()
	default:
		address.Service = ExportService
		owner, address.Name = splitReference(first)
	}

	var err error
	if address.Owner, err = pathInURL(owner); err != nil {
		return Address{}, err
	}
	if address.Service != SchemaService && len(validation.IsDNS1123Subdomain(address.Name)) > 0 {
		return Address{}, apierrors.NewBadRequest(fmt.Sprintf("name %s in the URL is malformed: write a lower-case DNS name", status.Quote(address.Name)))
	}
	if s.peek() == "clusters" {
		s.next()
		address.Workspace, err = s.workspace()
	}
	return address, err
}

// splitReference splits <path>:<name>. A bare name belongs to root.
func splitReference(reference string) (owner, name string) {
	colon := strings.LastIndexByte(reference, ':')
	if colon < 0 {
		return Root.String(), reference
	}
	return reference[:colon], reference[colon+1:]
}

// TreeOf returns the child of root, or the home, that a path is or lies below. For root it is root.
func TreeOf(path logicalcluster.Path) logicalcluster.Path {
	top, below, _ := strings.Cut(path.String(), ":")
	if name, _, _ := strings.Cut(below, ":"); name != "" {
		return logicalcluster.NewPath(path.String()[:len(top)+1+len(name)])
	}
	return path
}

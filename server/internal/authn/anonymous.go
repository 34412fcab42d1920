package authn

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/apis/apiserver"

	"github.com/warren-gateway/warren/config"
)

var (
	// alwaysOpen need no credentials, and nor does what lies below them.
	alwaysOpen = []string{"healthz", "livez", "readyz", "version"}
	openable   = []string{config.IssuerPath, config.KeysPath}
)

// openedBy returns the paths that a configuration lets anyone read. There is no anonymous user, so none is in a workspace.
func openedBy(anonymous *apiserver.AnonymousAuthConfig) (paths []string, err error) {
	if anonymous == nil || !anonymous.Enabled {
		return nil, nil
	}
	const offered = "warren has no anonymous user, and can open only /healthz, /livez, /readyz, /version, " + config.IssuerPath + " and " + config.KeysPath
	if len(anonymous.Conditions) == 0 {
		return nil, errors.New("anonymous.enabled needs conditions: " + offered)
	}
	for i, condition := range anonymous.Conditions {
		first, _, _ := strings.Cut(strings.TrimPrefix(condition.Path, "/"), "/")
		if !slices.Contains(alwaysOpen, first) && !slices.Contains(openable, condition.Path) {
			return nil, fmt.Errorf("anonymous.conditions[%d].path is %q: %s", i, condition.Path, offered)
		}
		paths = append(paths, condition.Path)
	}
	return paths, nil
}

// Opens reports whether the AuthenticationConfiguration lets anyone read a path.
func (m *Methods) Opens(path string) bool { return slices.Contains(*m.opened.Load(), path) }

package registry

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/munnerz/goautoneg"
	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// answeringYAML asks a handler for JSON when the client wants YAML, and converts that.
// The stock encoder parses JSON as if it were YAML, which fails on a long key or
// a character such as DEL, so one tenant's object would fail a list of everybody's.
func answeringYAML(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		accept := r.Header.Get("Accept")
		if info, _ := request.RequestInfoFrom(r.Context()); !strings.Contains(accept, runtime.ContentTypeYAML) || info.Verb == "watch" {
			next.ServeHTTP(w, r)
			return
		}
		r = r.Clone(r.Context())
		r.Header.Set("Accept", strings.ReplaceAll(accept, runtime.ContentTypeYAML, runtime.ContentTypeJSON))
		if !prefersYAML(accept) {
			next.ServeHTTP(w, r)
			return
		}
		r.Header.Del("Accept-Encoding")
		held := &heldAnswer{ResponseWriter: w}
		long := &longAnswer{heldAnswer: held}
		if next.ServeHTTP(long, r); long.passing {
			return
		}
		content := held.body.Bytes()
		var value map[string]any
		if utiljson.Unmarshal(content, &value) == nil {
			content, _ = yaml.Marshal(value) // whatever JSON holds has a YAML form
			w.Header().Set("Content-Type", runtime.ContentTypeYAML)
		}
		w.WriteHeader(cmp.Or(held.code, http.StatusOK))
		_, _ = w.Write(content) // it fails only if the client has left
	})
}

func prefersYAML(accept string) bool {
	for _, clause := range goautoneg.ParseAccept(accept) { // the best first
		switch clause.Type + "/" + clause.SubType {
		case runtime.ContentTypeYAML:
			return true
		case runtime.ContentTypeJSON, "application/*", "*/*":
			return false
		}
	}
	return false
}

// maxYAMLBytes is as much JSON as is converted, which takes many times that in memory.
const maxYAMLBytes = 4 << 20

// longAnswer lets a list that is too long to convert through as JSON, which is YAML too.
type longAnswer struct {
	*heldAnswer
	passing bool
}

func (l *longAnswer) Write(part []byte) (int, error) {
	if !l.passing && l.body.Len()+len(part) > maxYAMLBytes {
		if l.passing = true; l.Header().Get("Content-Type") == runtime.ContentTypeJSON {
			l.Header().Set("Content-Type", runtime.ContentTypeYAML)
		}
		l.ResponseWriter.WriteHeader(cmp.Or(l.code, http.StatusOK))
		if _, err := l.body.WriteTo(l.ResponseWriter); err != nil {
			return 0, err
		}
	}
	if l.passing {
		return l.ResponseWriter.Write(part)
	}
	return l.heldAnswer.Write(part)
}

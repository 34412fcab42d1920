// Package openapi serves the documents that describe an API set: discovery,
// OpenAPI v2 and OpenAPI v3.
//
// A document holds exactly what its Set holds. It is built when first asked
// for, once however many ask, and cached by content within a bound, so URLs
// that serve the same share one copy.
//
// It is not for use outside warren.
package openapi

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/warren-gateway/warren/openapi/internal/apispec"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/lru"
	"github.com/warren-gateway/warren/tenancy/status"
)

const (
	documentCacheBytes = 64 << 20
	// entryBytes is roughly what a cached document costs besides its content.
	entryBytes = 512
	// A document smaller than gzipBytes is not worth compressing.
	gzipBytes = 16 << 10
)

// Documents serves the documents of any number of API sets.
type Documents struct {
	version version.Info
	// build tells this program from others, which may describe the same Set differently.
	build  string
	codecs runtime.NegotiatedSerializer
	specs  *apispec.Builder
	cache  *lru.Cache[*document]
}

// NewDocuments returns Documents for a server of this version. It builds nothing yet.
func NewDocuments(version version.Info) *Documents {
	build, _ := debug.ReadBuildInfo()
	return &Documents{
		version: version,
		build:   digest(fmt.Appendf(nil, "%#v %v", version, build)),
		codecs:  serializer.NewCodecFactory(runtime.NewScheme()),
		specs:   apispec.NewBuilder(version.GitVersion),
		cache:   lru.New[*document](documentCacheBytes),
	}
}

// Usage is that of the whole documents.
func (d *Documents) Usage() lru.Usage { return d.cache.Usage() }

// representation is one form of a document, not yet built.
type representation struct {
	// key is equal for two representations only if their bytes are.
	key         string
	contentType string
	// immutable says that the request's URL will never lead to other content.
	immutable bool
	build     func() ([]byte, error)
}

// endpoint chooses the representation that a request asks for.
type endpoint func(*http.Request) (representation, error)

// document is a built representation.
type document struct {
	body, gzipped []byte
	digest        string
}

// Serve answers an authorized request that is not for a resource.
func (d *Documents) Serve(w http.ResponseWriter, r *http.Request, apis *apiset.Set) {
	info, _ := request.RequestInfoFrom(r.Context())
	err := d.serve(w, r, info.Path, apis)
	switch {
	case errors.Is(err, errIndexWithheld):
		// The client falls back to v2 and succeeds, so a warning would only alarm.
		status.WriteQuietly(w, err)
	case err != nil:
		status.Write(w, r, err)
	}
}

func (d *Documents) serve(w http.ResponseWriter, r *http.Request, path string, apis *apiset.Set) error {
	choose, err := d.route(path, apis)
	if err != nil {
		return err
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return status.MethodNotAllowed(r.Method, path, http.MethodGet, http.MethodHead)
	}
	w.Header().Add("Vary", "Accept")
	w.Header().Add("Vary", "Accept-Encoding")
	if path == v3Path {
		w.Header().Add("Vary", "User-Agent")
	}
	chosen, err := choose(r)
	if err != nil {
		return err
	}
	built, err := d.cache.Get(path+" "+chosen.contentType+" "+chosen.key, func() (*document, int, error) {
		body, err := chosen.build()
		if err != nil {
			return nil, 0, err
		}
		built, err := newDocument(body)
		return built, entryBytes + cap(built.body) + cap(built.gzipped), err
	})
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", chosen.contentType)
	w.Header().Set("Cache-Control", "no-cache, private")
	if chosen.immutable {
		w.Header().Set("Cache-Control", "private, immutable, max-age=31536000")
	}
	built.send(w, r)
	return nil
}

func digest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func newDocument(body []byte) (*document, error) {
	built := &document{body: body, digest: digest(body)}
	if len(body) < gzipBytes {
		return built, nil
	}
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	_, err := compressor.Write(body)
	err = errors.Join(err, compressor.Close())
	built.gzipped = compressed.Bytes()
	return built, err
}

// send leaves HEAD and conditional requests to net/http.
func (doc *document) send(w http.ResponseWriter, r *http.Request) {
	body, tag := doc.body, doc.digest
	if doc.gzipped != nil && acceptsGzip(r) {
		body, tag = doc.gzipped, tag+"-gzip"
		w.Header().Set("Content-Encoding", "gzip")
	}
	w.Header().Set("ETag", strconv.Quote(tag))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
}

func acceptsGzip(r *http.Request) bool {
	for coding := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		if name, parameters, err := mime.ParseMediaType(coding); err == nil && name == "gzip" {
			quality, err := strconv.ParseFloat(cmp.Or(parameters["q"], "1"), 64)
			return err == nil && quality > 0
		}
	}
	return false
}

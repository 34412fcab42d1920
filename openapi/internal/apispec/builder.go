// Package apispec builds the OpenAPI documents of API resources.
//
// A document is joined from fragments: one for each custom resource, and one
// for the built-in resources and the definitions that all share. Fragments are
// cached by content, so a change to one resource rebuilds only its own.
package apispec

import (
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/openapi/internal/models"
	"github.com/warren-gateway/warren/tenancy/apis/apiset"
	"github.com/warren-gateway/warren/tenancy/lru"
)

const fragmentCacheBytes = 128 << 20

// Format is a dialect of OpenAPI, encoded as JSON or as protobuf.
type Format struct {
	Dialect  models.Dialect
	Protobuf bool
}

// Builder builds documents. It is safe for concurrent use.
type Builder struct {
	version   string
	fragments *lru.Cache[*fragment]
}

// NewBuilder returns a Builder whose documents state this server version.
func NewBuilder(version string) *Builder {
	return &Builder{version: version, fragments: lru.New[*fragment](fragmentCacheBytes)}
}

// Document describes exactly these resources.
func (b *Builder) Document(format Format, resources []*apiset.Resource) ([]byte, error) {
	var builtin []*apiset.Resource
	var fragments []*fragment
	withScale := false
	for _, r := range resources {
		if r.Definition == nil {
			builtin = append(builtin, r)
			continue
		}
		custom, err := b.cached(fmt.Sprint(format, apiset.New(r).Hash()), func() (*fragment, error) { return b.custom(format, models.Named(r)) })
		if err != nil {
			return nil, err
		}
		fragments = append(fragments, custom)
		withScale = withScale || slices.ContainsFunc(r.Subresources, func(sub apiset.Subresource) bool { return sub.Name == "scale" })
	}
	shared, err := b.cached(fmt.Sprint(format, apiset.New(builtin...).Hash(), withScale), func() (*fragment, error) {
		schemas, err := models.Builtin(format.Dialect, builtin, withScale)
		if err != nil {
			return nil, err
		}
		return b.newFragment(format, builtin, schemas)
	})
	if err != nil {
		return nil, err
	}
	fragments = slices.Insert(fragments, 0, shared)
	if format.Protobuf {
		return joinProtobuf(fragments...), nil
	}
	return b.joinJSON(format.Dialect, fragments...)
}

func (b *Builder) cached(key string, build func() (*fragment, error)) (*fragment, error) {
	return b.fragments.Get(key, func() (*fragment, int, error) {
		built, err := build()
		if err != nil {
			return nil, 0, err
		}
		return built, built.size(), nil
	})
}

// custom describes a custom resource. If the format cannot express its schema,
// it is published without one: kubectl needs the whole document for any kind,
// and the server validates objects regardless.
func (b *Builder) custom(format Format, r *apiset.Resource) (*fragment, error) {
	crd, err := r.Definition.CRD()
	if err != nil {
		return nil, fmt.Errorf("reading the schema of %s: %w", r.GroupResource(), err)
	}
	describe := func() (*fragment, error) {
		schemas, err := models.Custom(format.Dialect, r, crd)
		if err != nil {
			return nil, err
		}
		return b.newFragment(format, []*apiset.Resource{r}, schemas)
	}
	described, err := describe()
	if err == nil {
		return described, nil
	}
	klog.InfoS("Publishing a resource without its schema", "resource", r.GroupVersionResource, "openAPI", format.Dialect, "err", err)
	for i := range crd.Spec.Versions {
		crd.Spec.Versions[i].Schema, crd.Spec.Versions[i].SelectableFields = nil, nil
	}
	return describe()
}

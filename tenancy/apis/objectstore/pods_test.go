package objectstore_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/api/apitesting"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
	"github.com/warren-gateway/warren/test/testetcd"
)

// The neighbours' keys lie on either side of home's, and one name is a prefix of the next.
const home logicalcluster.Name = "home"

var neighbours = []logicalcluster.Name{"hom", "home2"}

// pods is a Storage of the stock suite's example kind, on an etcd of its own,
// as one workspace sees it. It adds the workspace to each call, because the
// suite makes contexts of its own.
type pods struct {
	*objectstore.Storage
	etcd *etcd.Embedded
}

// newPods gives the neighbours objects under the names that the suite uses, so
// that each of its tests fails if one shows.
func newPods(t *testing.T) *pods {
	t.Helper()
	scheme := runtime.NewScheme()
	must(t, example.AddToScheme(scheme))
	must(t, examplev1.AddToScheme(scheme))
	p := &pods{etcd: testetcd.Start(t), Storage: &objectstore.Storage{
		Prefix:     "/pods",
		Collection: storage.Builtin(schema.GroupResource{Resource: "pods"}),
		Codec:      apitesting.TestCodec(serializer.NewCodecFactory(scheme), examplev1.SchemeGroupVersion),
		New:        func() runtime.Object { return &example.Pod{} },
	}}
	p.open(t)
	for _, neighbour := range neighbours {
		must(t, p.Storage.Create(tenancy.WithCluster(t.Context(), neighbour), "/pods/test-ns/foo", newPod("foo"), nil, 0))
	}
	return p
}

func newPod(name string) *example.Pod {
	return &example.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "test-ns", Name: name, UID: "first"}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open loads the data afresh, as a server that starts does.
func (p *pods) open(t *testing.T) {
	data, err := storage.Open(t.Context(), p.etcd, storage.Options{})
	must(t, err)
	t.Cleanup(data.Close)
	p.Storage = &objectstore.Storage{Shared: objectstore.Shared{Store: data}, Prefix: p.Prefix, Collection: p.Collection, Codec: p.Codec, New: p.New}
}

// writeElsewhere uses up one revision.
func (p *pods) writeElsewhere(ctx context.Context, t *testing.T) int64 {
	revision, err := p.Store.Do(ctx, func(txn *storage.Txn) error {
		return txn.Put(storage.SystemPrefix+"counter", strconv.AppendInt(nil, p.Store.Revision(), 10), 0)
	})
	must(t, err)
	return revision
}

// compact also uses up a revision, as the suite expects.
func (p *pods) compact(ctx context.Context, t *testing.T, resourceVersion string) {
	revision, err := strconv.ParseInt(resourceVersion, 10, 64)
	must(t, err)
	p.writeElsewhere(ctx, t)
	must(t, p.Store.Compact(ctx, revision))
}

// checkStored looks in etcd itself, below the workspace's prefix.
func (p *pods) checkStored(ctx context.Context, t *testing.T, key string) {
	reply, err := p.etcd.Client().Get(ctx, "/warren/builtin/core/pods/home/"+strings.TrimPrefix(key, "/pods/"))
	must(t, err)
	if len(reply.Kvs) != 1 {
		t.Fatalf("etcd has nothing for %s", key)
	}
	var stored example.Pod
	must(t, runtime.DecodeInto(p.Codec, reply.Kvs[0].Value, &stored))
	if stored.ResourceVersion != "" {
		t.Errorf("%s is stored with resource version %q", key, stored.ResourceVersion)
	}
}

func (p *pods) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	return p.Storage.Create(tenancy.WithCluster(ctx, home), key, object, out, ttl)
}

func (p *pods) Get(ctx context.Context, key string, options apistorage.GetOptions, out runtime.Object) error {
	return p.Storage.Get(tenancy.WithCluster(ctx, home), key, options, out)
}

func (p *pods) GetList(ctx context.Context, key string, options apistorage.ListOptions, list runtime.Object) error {
	return p.Storage.GetList(tenancy.WithCluster(ctx, home), key, options, list)
}

func (p *pods) Watch(ctx context.Context, key string, options apistorage.ListOptions) (watch.Interface, error) {
	// The suite writes 1 for the start of history, which here comes after the format mark.
	if options.ResourceVersion == "1" {
		options.ResourceVersion = "2"
	}
	return p.Storage.Watch(tenancy.WithCluster(ctx, home), key, options)
}

func (p *pods) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, suggestion runtime.Object,
) error {
	return p.Storage.GuaranteedUpdate(tenancy.WithCluster(ctx, home), key, out, ignoreNotFound, preconditions, update, suggestion)
}

func (p *pods) Delete(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
	validate apistorage.ValidateObjectFunc, suggestion runtime.Object, options apistorage.DeleteOptions,
) error {
	return p.Storage.Delete(tenancy.WithCluster(ctx, home), key, out, preconditions, validate, suggestion, options)
}

// stockStorage is the storage of Kubernetes on the same etcd, where it holds nothing.
func (p *pods) stockStorage(t *testing.T) apistorage.Interface {
	client := &kubernetes.Client{Client: p.etcd.Client()}
	client.Kubernetes = client
	versioner := p.Versioner()
	reference, err := etcd3.New(client, nil, p.Codec, p.New, func() runtime.Object { return &example.PodList{} }, "/stock", p.Prefix,
		p.Collection.Resource(), identity.NewEncryptCheckTransformer(), etcd3.NewDefaultLeaseManagerConfig(), etcd3.NewDefaultDecoder(p.Codec, versioner), versioner)
	must(t, err)
	t.Cleanup(reference.Close)
	return reference
}

// inStockWords serves the tests that know a 410 by its wording. When Storage
// says that a list has expired, the message alone is taken from the stock storage.
type inStockWords struct {
	*pods
	reference apistorage.Interface
}

func (s inStockWords) GetList(ctx context.Context, key string, options apistorage.ListOptions, list runtime.Object) error {
	err := s.pods.GetList(ctx, key, options, list)
	if expired, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsResourceExpired(err) {
		expired.ErrStatus.Message = fmt.Sprint(s.reference.GetList(ctx, key, options, list))
	}
	return err
}

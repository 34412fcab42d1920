package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/klog/v2"

	"github.com/warren-gateway/warren/config"
)

const connectTimeout = 20 * time.Second

// Connect returns a client of an external cluster, once that answers. ctx bounds only the wait.
func Connect(ctx context.Context, options config.Replica) (*clientv3.Client, error) {
	// By default gRPC would wait up to two minutes before it tries a member again.
	retry := backoff.DefaultConfig
	retry.BaseDelay, retry.MaxDelay = 100*time.Millisecond, time.Second
	settings := clientv3.Config{
		Endpoints:            options.EtcdServers,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 3 * time.Second,
		DialOptions:          []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 3 * time.Second})},
		MaxCallSendMsgSize:   2 * maxRequestBytes,
		Logger:               zap.NewNop(), // callers get, and report, each failure
	}
	var err error
	if options.EtcdCAFile != "" || options.EtcdCertFile != "" {
		files := transport.TLSInfo{TrustedCAFile: options.EtcdCAFile, CertFile: options.EtcdCertFile, KeyFile: options.EtcdKeyFile}
		if settings.TLS, err = files.ClientConfig(); err != nil {
			return nil, fmt.Errorf("cannot use --etcd-cafile, --etcd-certfile and --etcd-keyfile: %w", err)
		}
	}
	client, err := clientv3.New(settings)
	if err != nil {
		return nil, fmt.Errorf("cannot use --etcd-servers: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	// The bare call keeps gRPC's account of why no connection could be made.
	if _, err := etcdserverpb.NewKVClient(client.ActiveConnection()).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(probeKey)}, grpc.WaitForReady(true)); err != nil {
		_ = client.Close() // it has no connection to lose
		return nil, fmt.Errorf("etcd at %s does not answer: %w", strings.Join(options.EtcdServers, ", "), err)
	}
	return client, nil
}

// probeKey holds nothing. Reading it tells the cluster's revision.
const probeKey = "/warren/"

// Compact drops an external cluster's old revisions until ctx ends. One replica at a time should run it.
func Compact(ctx context.Context, client clientv3.KV) {
	var previous int64
	for tick := time.Tick(keptHistory); ; {
		reply, err := client.Get(ctx, probeKey)
		if err == nil {
			if previous > 0 {
				_, err = client.Compact(ctx, previous)
			}
			previous = reply.Header.Revision
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, rpctypes.ErrCompacted) {
			klog.ErrorS(err, "Cannot compact etcd")
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// Run by test/compat, with KUBECONFIG naming an admin of a workspace that has the kind Cowboy.
import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { test } from 'node:test';

import * as k8s from '@kubernetes/client-node';

const config = new k8s.KubeConfig();
config.loadFromFile(process.env.KUBECONFIG);
const core = config.makeApiClient(k8s.CoreV1Api);
const custom = config.makeApiClient(k8s.CustomObjectsApi);
const namespace = 'default';

test('a built-in kind is written, patched in each way and deleted', async () => {
  const plans = { namespace, name: 'plans' };
  const created = await core.createNamespacedConfigMap({ namespace, body: { metadata: { name: 'plans' }, data: { a: '1' } } });
  assert.ok(created.metadata.creationTimestamp instanceof Date);

  await core.replaceNamespacedConfigMap({ ...plans, body: { ...created, data: { a: '2' } } });
  await assert.rejects(core.replaceNamespacedConfigMap({ ...plans, body: created }), { code: 409 });
  for (const [strategy, body] of [
    [k8s.PatchStrategy.JsonPatch, [{ op: 'add', path: '/data/b', value: '3' }]],
    [k8s.PatchStrategy.MergePatch, { data: { c: '4' } }],
    [k8s.PatchStrategy.StrategicMergePatch, { data: { d: '5' } }],
  ]) {
    await core.patchNamespacedConfigMap({ ...plans, body }, k8s.setHeaderOptions('Content-Type', strategy));
  }
  assert.deepEqual((await core.readNamespacedConfigMap(plans)).data, { a: '2', b: '3', c: '4', d: '5' });

  await core.deleteNamespacedConfigMap(plans);
  await assert.rejects(core.readNamespacedConfigMap(plans), { code: 404 });
});

test('a list comes in pages', async () => {
  for (const name of ['a', 'b', 'c']) {
    await core.createNamespacedSecret({ namespace, body: { metadata: { name } } });
  }
  const first = await core.listNamespacedSecret({ namespace, limit: 2 });
  const second = await core.listNamespacedSecret({ namespace, limit: 2, _continue: first.metadata._continue });
  assert.deepEqual([first, second].map((page) => page.items.map((item) => item.metadata.name)), [['a', 'b'], ['c']]);
});

test('the generic client finds kinds by discovery and applies them', async () => {
  const objects = k8s.KubernetesObjectApi.makeApiClient(config);
  const apply = (object) => objects.patch(object, undefined, undefined, 'script', true, k8s.PatchStrategy.ServerSideApply);

  const cowboy = await apply({ apiVersion: 'wildwest.dev/v1', kind: 'Cowboy', metadata: { name: 'luke' }, spec: { intent: 'ride' } });
  assert.equal((await objects.read(cowboy)).spec.intent, 'ride');

  const workspace = await apply({ apiVersion: 'tenancy.kcp.io/v1alpha1', kind: 'Workspace', metadata: { name: 'child' }, spec: {} });
  const child = new k8s.KubeConfig();
  child.loadFromClusterAndUser({ ...config.getCurrentCluster(), server: workspace.spec.URL }, config.getCurrentUser());
  const home = await child.makeApiClient(k8s.CoreV1Api).readNamespace({ name: namespace });
  assert.equal(home.metadata.annotations['kcp.io/cluster'], workspace.spec.cluster);
});

test('an informer follows a custom kind', async (t) => {
  const cowboys = { group: 'wildwest.dev', version: 'v1', plural: 'cowboys', namespace: 'kube-system' };
  const jesse = { ...cowboys, name: 'jesse' };
  const informer = k8s.makeInformer(config, '/apis/wildwest.dev/v1/namespaces/kube-system/cowboys', () => custom.listNamespacedCustomObject(cowboys));
  const seen = new EventEmitter();
  for (const verb of ['add', 'update', 'delete', 'error']) {
    informer.on(verb, (object) => seen.emit(verb, object));
  }
  await informer.start();
  t.after(() => {
    seen.on('error', () => {}); // the informer reports its own stop as one
    return informer.stop();
  });

  const body = { apiVersion: 'wildwest.dev/v1', kind: 'Cowboy', metadata: { name: 'jesse' }, spec: { intent: 'ride' } };
  for (const [verb, intent, change] of [
    ['add', 'ride', () => custom.createNamespacedCustomObject({ ...cowboys, body })],
    ['update', 'rest', () => custom.patchNamespacedCustomObject({ ...jesse, body: [{ op: 'replace', path: '/spec/intent', value: 'rest' }] })],
    ['delete', 'rest', () => custom.deleteNamespacedCustomObject(jesse)],
  ]) {
    const [[object]] = await Promise.all([once(seen, verb), change()]);
    assert.equal(object.spec.intent, intent);
  }
});

test('the version and the API groups are read', async () => {
  assert.equal((await config.makeApiClient(k8s.VersionApi).getCode()).major, '1');
  const { groups } = await config.makeApiClient(k8s.ApisApi).getAPIVersions();
  assert.equal(groups.find((group) => group.name === 'wildwest.dev').preferredVersion.version, 'v1');
  assert.ok((await core.getAPIResources()).resources.some((resource) => resource.kind === 'ConfigMap'));
});

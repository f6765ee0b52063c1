"""Random valid commands, for every keyed command that a supported server has."""

import random
import re
from collections.abc import Iterator

from .client import Client

FAR = "4102444800"

# Some names are keywords, or look as if they had a prefix already.
KEYS = {
    "$S": ["s1", "s2", "", "a:s1", "\udcff\x00"],
    "$L": ["l1", "l2", "STORE"],
    "$H": ["h1", "h2"],
    "$T": ["t1", "t2", "{t1}x"],
    "$Z": ["z1", "z2", "WEIGHTS"],
    "$X": ["x1", "x2"],
    "$G": ["g1", "g2"],
    "$P": ["p1", "p2"],
    "$A": ["r1", "r2"],
}
ALL_KEYS = [key for keys in KEYS.values() for key in keys]
VALUES = {
    "$K": ALL_KEYS,
    "$v": ["1", "2", "7", "x", "STREAMS", "a:l1"],
    "$f": ["f", "g", "STORE"],
    "$n": ["1", "2", "3"],
    "$i": ["0", "1", "2", "-1"],
    "$id": ["1-1", "1-2", "1-3", "1-5"],
    "$bad": ["0", "-1", "x", "9", "+1", "99999999999999999999"],
    "$at": [FAR],
    "$ms": [FAR + "000"],
}

# (a|b c|) is a choice. After the # stands how replies are compared, if not byte for byte:
# sorted, shape (the values are random or tell the time), ttl (as shape, and the shadow changes them).
TEMPLATES = """
APPEND $S $v; STRLEN $S; GET $S; GETDEL $S; GETRANGE $S $i $i; SUBSTR $S $i $i; SETRANGE $S $n $v
SET $S $v (|NX|XX) (|GET) (|KEEPTTL|EX 9000|PX 5000000|EXAT $at|PXAT $ms|EX 0|EX); SET $K $v
SETNX $S $v; SETEX $S 9000 $v; PSETEX $S 5000000 $v; GETSET $S $v; GETEX $S (|PERSIST|EX 9000|PXAT $ms)
INCR $S; DECR $S; INCRBY $S $n; DECRBY $S $n; INCRBYFLOAT $S 0.5; LCS $S $S (|LEN|IDX)
MGET $S $K; MSET $S $v (|$S $v|$S); MSETNX $S $v $S $v; MSETEX (2|$bad) $S $v $S $v (|NX) (|EX 9000|KEEPTTL)
DELEX $S (|IFEQ $v); DELIFEQ $S $v; DIGEST $S; INCREX $S (|BYINT $n) (|EX 9000|PERSIST)
SETBIT $S (7|100) (0|1); GETBIT $S $n; BITCOUNT $S; BITPOS $S 1; BITOP (AND|OR|XOR) $S $S $S
BITFIELD $S (SET u8 #1 7|INCRBY i5 3 1|GET u4 0); BITFIELD_RO $S GET u4 0
DEL $K (|$K); UNLINK $K; EXISTS $K $K; TOUCH $K $K; TYPE $K; RENAME $K $K; RENAMENX $K $K
COPY $K $K (|DB 1|DB 0) (|REPLACE); MOVE $K (0|1); SELECT (0|0|0|1); DUMP $K #shape; WATCH $K; UNWATCH
RESTORE $K (0|5000000) $dump (|REPLACE); RESTORE-ASKING $S 0 $dump REPLACE
EXPIRE $K 9000 (|NX|XX) #ttl; PEXPIRE $K 5000000 #ttl; EXPIREAT $K ($at|1) #ttl; PEXPIREAT $K $ms #ttl
PERSIST $K #ttl; TTL $K #ttl; PTTL $K #ttl; EXPIRETIME $K #ttl; PEXPIRETIME $K #ttl
OBJECT ENCODING $K #shape; OBJECT FREQ $K; OBJECT IDLETIME $K #shape; OBJECT REFCOUNT $K #shape
MEMORY USAGE $K #shape; KEYS (*|s*|a:*|?1|[lz]*) #sorted; DBSIZE; RANDOMKEY #shape
SORT (l1|l2) (ALPHA|BY s*|BY h*->f DESC|BY nosort) (|GET #|GET s* GET h*->g) (|LIMIT 0 2) (|STORE $L)
SORT_RO $L (|GET s*) ALPHA (|STORE $L); SORT ($T|$Z) ALPHA (|STORE $L STORE $L|NEW $L)
LPUSH $L $v $v; RPUSH $L $v $v; LPUSHX $L $v; RPUSHX $L $v; LPOP $L (|2); RPOP $L (|2); LLEN $L
LINDEX $L $i; LINSERT $L BEFORE $v $v; LPOS $L $v; LRANGE $L 0 -1; LREM $L $i $v
LSET $L $i $v; LTRIM $L $i $i
LMOVE $L $L LEFT RIGHT; RPOPLPUSH $L $L; LMPOP (2|2|$bad) $L $L LEFT (|COUNT 2)
BLPOP $L $L (0.002|-1|x); BRPOP $L $L 0.002; BLMOVE $L $L RIGHT LEFT 0.002; BRPOPLPUSH $L $L 0.002
BLMPOP 0.002 (2|2|$bad) $L $L RIGHT (|COUNT 2)
HSET $H $f $v (|$f $v); HMSET $H $f $v; HSETNX $H $f $v; HGET $H $f; HMGET $H $f $f; HDEL $H $f; HLEN $H
HEXISTS $H $f; HGETALL $H; HKEYS $H; HVALS $H; HSTRLEN $H $f; HINCRBY $H $f $n; HINCRBYFLOAT $H $f 0.5
HRANDFIELD $H 100 #sorted; HSCAN $H 0 COUNT 100; HGETDEL $H FIELDS 1 $f; HGETEX $H (|PERSIST) FIELDS 1 $f
HSETEX $H (|KEEPTTL) FIELDS 1 $f $v; HEXPIRE h2 9000 FIELDS 1 $f; HPEXPIRE h2 5000000 FIELDS 1 $f
HEXPIREAT h2 $at FIELDS 1 $f; HPEXPIREAT h2 $ms FIELDS 1 $f; HPERSIST $H FIELDS 1 $f
HTTL $H FIELDS 1 $f #shape; HPTTL $H FIELDS 1 $f #shape
HEXPIRETIME $H FIELDS 1 $f #shape; HPEXPIRETIME $H FIELDS 1 $f #shape
SADD $T $v $v; SREM $T $v; SCARD $T; SISMEMBER $T $v; SMISMEMBER $T $v $v; SMOVE $T $T $v; SMEMBERS $T #sorted
SPOP $T 100 #sorted; SRANDMEMBER $T 100 #sorted; SSCAN $T 0 COUNT 100 #shape; SINTERCARD (2|$bad) $T $T
SDIFF $T $T #sorted; SINTER $T $T #sorted; SUNION $T $T #sorted
SDIFFSTORE $T $T $T; SINTERSTORE $T $T $T; SUNIONSTORE $K $T $T
ZADD $Z (|NX|GT) $n $v $n $v; ZINCRBY $Z 1.5 $v; ZREM $Z $v; ZCARD $Z; ZSCORE $Z $v; ZMSCORE $Z $v $v
ZCOUNT $Z 1 2; ZLEXCOUNT $Z - +; ZRANK $Z $v; ZREVRANK $Z $v; ZRANDMEMBER $Z 100 #sorted; ZSCAN $Z 0 #shape
ZRANGE $Z 0 -1 (|WITHSCORES); ZREVRANGE $Z 0 -1; ZRANGEBYSCORE $Z 1 2; ZREVRANGEBYSCORE $Z 2 1
ZRANGEBYLEX $Z - +; ZREVRANGEBYLEX $Z + -; ZRANGESTORE $Z $Z 0 1
ZREMRANGEBYRANK $Z 0 0; ZREMRANGEBYSCORE $Z 1 1; ZREMRANGEBYLEX $Z - +
ZPOPMIN $Z; ZPOPMAX $Z 2; BZPOPMIN $Z $Z 0.002; BZPOPMAX $Z $Z 0.002
ZMPOP 2 $Z $Z MIN (|COUNT 2); BZMPOP 0.002 2 $Z $Z MAX
ZDIFF 2 $Z $Z; ZINTER 2 $Z $T WITHSCORES; ZUNION (2|$bad) $Z $Z; ZINTERCARD 2 $Z $Z
ZDIFFSTORE $Z 2 $Z $Z; ZINTERSTORE $Z 2 $Z $Z (|WEIGHTS 1 2); ZUNIONSTORE $K (2|2|$bad) $Z $Z
GEOADD $G 10.$n 10.$n $f; GEODIST $G $f $f; GEOHASH $G $f; GEOPOS $G $f
GEORADIUS $G 10 10 99 km (ASC|COUNT 2 ASC|STORE $G|STOREDIST $Z|STORE $Z STORE $G|STORE)
GEORADIUSBYMEMBER $G $f 99 km (ASC|STORE $G); GEORADIUS_RO $G 10 10 99 km ASC; GEORADIUSBYMEMBER_RO $G $f 9 km
GEOSEARCH $G FROMLONLAT 10 10 BYRADIUS 99 km ASC; GEOSEARCHSTORE $G $G FROMMEMBER $f BYRADIUS 99 km
PFADD $P $v; PFCOUNT $P (|$P); PFMERGE $P $P $P; PFDEBUG ENCODING $P
XADD $X (1-*|1-*|MAXLEN 2 1-*) $f $v; XLEN $X; XRANGE $X - +; XREVRANGE $X + -; XDEL $X $id; XTRIM $X MAXLEN 2
XSETID $X 1-9; XREAD (|COUNT 1) (|BLOCK 2) STREAMS ($X 0|$X $X 0 $id|$X $|$X $X 0)
XREADGROUP GROUP grp (c|STREAMS) (|BLOCK 2) (|NOACK) STREAMS $X (>|>|0); XACK $X grp $id
XGROUP CREATE $X grp (0|$) (|MKSTREAM); XGROUP DESTROY $X grp; XGROUP SETID $X grp 0
XGROUP CREATECONSUMER $X grp d; XGROUP DELCONSUMER $X grp d; XPENDING $X grp
XCLAIM $X grp d 0 $id JUSTID; XAUTOCLAIM $X grp d 0 0 JUSTID
XINFO STREAM $X #shape; XINFO GROUPS $X; XINFO CONSUMERS $X grp #shape
XDELEX $X IDS 1 $id; XACKDEL $X grp IDS 1 $id; XNACK $X grp FAIL IDS 1 $id
XCFGSET $X IDMP-MAXSIZE 10; XIDMPRECORD $X p i $id
ARSET $A $n $v; ARMSET $A $n $v; ARINSERT $A $v; ARRING $A 4 $v; ARSEEK $A $n; ARDEL $A $n; ARDELRANGE $A 0 1
ARGET $A $n; ARMGET $A $n $n; ARGETRANGE $A 0 3; ARSCAN $A 0 9; ARGREP $A 0 9 EXACT $v; AROP $A 0 9 USED
ARCOUNT $A; ARLEN $A; ARNEXT $A; ARINFO $A; ARLASTITEMS $A 2
EVAL $script (1|1|$bad) $S $v; EVAL_RO $reader 1 $S; EVALSHA $sha 1 $S $v; EVALSHA_RO $readersha 1 $S
FCALL put 1 $L $v; FCALL_RO get 1 $S
GET; HSET $H $f; XGROUP CREATE $X; NOSUCHCOMMAND $v
"""

SCRIPT = "redis.call('SET', KEYS[1], ARGV[1]) return {KEYS[1], redis.call('RPUSH', 'l'..1, ARGV[1])}"
READER = "local r = {} for i = 1, 2 do r[i] = redis.call('EXISTS', KEYS[1], 's'..i) end return r"
LIBRARY = """#!lua name=fixture
redis.register_function('put',
    function(keys, args) return {keys[1], redis.call('LPUSH', keys[1], args[1])} end)
redis.register_function{function_name='get', flags={'no-writes'},
    callback=function(keys) return redis.call('MGET', keys[1], 's2') end}"""


def keyed_commands(root: Client) -> set[str]:
    """The built-in commands of a server that take keys; `xgroup|create` for a subcommand."""
    entries = [leaf for entry in root("COMMAND") for leaf in entry[9] or [entry]]
    has_keys = (entry for entry in entries if entry[8] and "not_key" not in str(entry[8]))
    return {entry[0] for entry in has_keys if "module" not in entry[2]}


def prepare(root: Client) -> dict[str, list[str]]:
    """Loads the scripts that the commands use, and returns the values that depend on the server."""
    root("FUNCTION", "LOAD", "REPLACE", LIBRARY)
    _, dump, _ = root.pipeline(["SET dumped 12", "DUMP dumped", "DEL dumped"])
    scripts = {"$sha": [root("SCRIPT", "LOAD", SCRIPT)], "$readersha": [root("SCRIPT", "LOAD", READER)]}
    return {"$dump": [dump], "$script": [SCRIPT], "$reader": [READER], **scripts}


def name_of(command: list[str]) -> str:
    is_container = command[0] in ("OBJECT", "MEMORY", "XGROUP", "XINFO")
    return "|".join(command[: 1 + is_container]).lower()


def random_commands(root: Client, seed: int) -> Iterator[tuple[list[str], str]]:
    """Commands that this server has, each with how its reply is to be compared. Each round has all."""
    rng = random.Random(seed)
    values = {**KEYS, **VALUES, **prepare(root)}
    known = {*root("COMMAND LIST"), "nosuchcommand"}
    templates = [
        t.strip() for t in re.split("[;\n]", TEMPLATES) if t.strip() and t.split()[0].lower() in known
    ]
    # Writes that fill keys come more often, so that the other commands find something.
    fillers = ("SET", "RPUSH", "HSET", "SADD", "ZADD", "XADD", "GEOADD", "PFADD", "ARSET", "XGROUP CREATE")
    templates += 4 * [t for t in templates if t.startswith(tuple(name + " $" for name in fillers))]

    def fill(placeholder: re.Match[str]) -> str:
        strays = placeholder[0] in KEYS and rng.random() < 0.03
        return rng.choice(ALL_KEYS if strays else values[placeholder[0]])

    while True:
        for template in rng.sample(templates, len(templates)):
            *line, last = re.sub(
                r"\((.*?)\)", lambda choice: rng.choice(choice[1].split("|")), template
            ).split()
            comparison = last[1:] if last in ("#sorted", "#shape", "#ttl") else ""
            yield (
                [re.sub(r"\$[A-Za-z]+", fill, word) for word in line + [last] * (not comparison)],
                comparison,
            )


READERS = {
    "string": ["GET"],
    "list": ["LRANGE", "0", "-1"],
    "hash": ["HGETALL"],
    "set": ["SORT_RO", "ALPHA"],
    "zset": ["ZRANGE", "0", "-1", "WITHSCORES"],
    "stream": ["XRANGE", "-", "+"],
    "array": ["ARSCAN", "0", "999"],
}


def snapshot(root: Client, prefix: str = "", ttls: bool = True) -> dict[tuple[int, str], object]:
    """The keys under a prefix in databases 0 and 1, by logical name: value, and whether it expires."""
    found: dict[tuple[int, str], object] = {}
    for db in (1, 0):
        root("SELECT", db)
        for key in root("KEYS", prefix + "*"):
            reader, *options = READERS[root("TYPE", key)]
            found[db, key[len(prefix) :]] = (root(reader, key, *options), ttls and root("TTL", key) > 0)
    return found

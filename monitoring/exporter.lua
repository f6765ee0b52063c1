-- For redis_exporter's --script option, since it ignores the INFO fields of modules it does not know.
-- Each figure becomes redis_script_values{key="ns_<field>"}, or {key="ns_tenant_<field>:<tenant>"}.
local values = {}

local function add(key, value)
    if tonumber(value) then
        values[#values + 1] = key
        values[#values + 1] = value
    end
end

for name, value in redis.call('INFO', 'ns'):gmatch('(ns_[^:\r\n]+):([^\r\n]*)') do
    local tenant = name:match('^ns_tenant_(.+)')
    if tenant then
        for field, figure in value:gmatch('([%w_]+)=(%d+)') do
            add('ns_tenant_' .. field .. ':' .. tenant, figure)
        end
    else
        add(name, value)
    end
end
return values
